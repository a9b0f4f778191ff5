"""The validation report, which failed runs get too."""

import pandas as pd

from pipeline.config.advice import as_settings
from pipeline.data.facts import ReadingFacts, without_users
from pipeline.data.validation import Check, Validation
from pipeline.reports.page import heading, page, paragraph, table


def validation_page(name: str, facts: ReadingFacts, validation: Validation, examples_file: str = "") -> str:
    """Return the page, which names no user. `examples_file` is where the rows that it leaves out are."""
    validation = validation.without_users()
    failed = [check for check in validation.checks if not check.passed]
    if failed:
        verdict = (
            f"{len(failed)} of {len(validation.checks)} checks failed, so nothing was trained on this log."
        )
    else:
        verdict = f"The log passed its {len(validation.checks)} checks."
    blocks = [paragraph(verdict, "bad" if failed else "good")]
    if examples_file:
        blocks.append(paragraph(f"The users and rows that these checks found are in {examples_file}"))
    for check in failed + [check for check in validation.checks if check.waived]:
        title = f"{_result(check).capitalize()}: {check.name}" + (
            f" ({check.column})" if check.column else ""
        )
        blocks += [heading(title, 3), paragraph(as_settings(check.message))]
        if check.examples:
            blocks.append(table(pd.DataFrame(check.examples)))

    blocks += [heading("How the source was read"), paragraph("\n".join(facts.summary))]
    if facts.reasons:
        blocks.append(table(pd.DataFrame(facts.reasons.items(), columns=["rejected because", "rows"])))
        blocks.append(table(pd.DataFrame(without_users(facts.examples))))

    results = [(check.name, check.column, _result(check)) for check in validation.checks]
    blocks += [heading("Checks"), table(pd.DataFrame(results, columns=["check", "column", "result"]))]
    if validation.drift:
        drift = pd.DataFrame(validation.drift.items(), columns=["figure", "value"])
        blocks += [heading("Drift since the last accepted snapshot"), table(drift)]
    return page(f"Validation of {name}", blocks)


def _result(check: Check) -> str:
    return "waived" if check.waived else "passed" if check.passed else "failed"
