"""Runs Great Expectations suites, and puts their results in the user's terms."""

import difflib
import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.data.validation.results import Check
from pipeline.errors import InputError

Examples = list[dict[str, str]]


def own_suites(paths: Iterable[str]) -> list[Path]:
    found = []
    for path in (Path(path).expanduser() for path in paths):
        files = sorted(path.glob("*.json")) if path.is_dir() else [path] * path.is_file()
        if not files:
            raise InputError(f"The setting suites names {path}, where there is no suite. Check the path.")
        found += files
    return found


def example_rows(events: pd.DataFrame) -> Examples:
    def text(value: Any) -> str:
        return (
            value.isoformat().replace("+00:00", "Z") if isinstance(value, pd.Timestamp) else str(value)[:200]
        )

    return [{str(key): text(value) for key, value in row.items()} for row in events.to_dict("records")]


@dataclass(frozen=True)
class Events:
    """A log as the tables that a suite is run on."""

    count: int
    sample: pd.DataFrame  # all events of a small log
    parts: Callable[[], Iterable[pd.DataFrame]]


class _Outcome(NamedTuple):
    success: bool
    result: Mapping[str, Any]  # as Great Expectations gives it
    problem: str | None  # why the expectation could not be evaluated
    examples: Examples


@dataclass
class Runner:
    parameters: dict[str, Any]  # for {"$PARAMETER": name} in a suite
    words: dict[str, Any]  # for {name} in an expectation's cause and cure

    def on_events(self, path: Path, events: Events, skip_missing: bool = False) -> list[Check]:
        """Judge a log's events. If `events.sample` lacks some, only what sums up a column goes by it."""
        expectations = _applying(_load(path), events.sample, skip_missing)
        outcomes = self._run(path, expectations, events.sample)
        if len(events.sample) < events.count:
            by_row = [at for at, outcome in enumerate(outcomes) if "unexpected_count" in outcome.result]
            totals = self._on_each_row(path, [expectations[at] for at in by_row], events)
            for at, total in zip(by_row, totals, strict=True):
                outcomes[at] = total
            for at, expectation in enumerate(expectations):
                if str(expectation["type"]).startswith("expect_table_row_count_to_"):
                    outcomes[at] = self._on_row_count(path, expectation, events.count)
        return [
            self._check(expectation, outcome, expectation["kwargs"].get("column"), {}, outcome.examples)
            for expectation, outcome in zip(expectations, outcomes, strict=True)
        ]

    def _on_each_row(self, path: Path, expectations: list[dict[str, Any]], events: Events) -> list[_Outcome]:
        """Run expectations that judge single rows on every part, and add up what they find."""
        found: list[list[_Outcome]] = [[] for _ in expectations]
        for frame in events.parts() if expectations else ():
            for outcomes, outcome in zip(found, self._run(path, expectations, frame), strict=True):
                outcomes.append(outcome)
        return [
            _total(outcomes, expectation["kwargs"].get("mostly", 1))
            for expectation, outcomes in zip(expectations, found, strict=True)
        ]

    def _on_row_count(self, path: Path, expectation: dict[str, Any], count: int) -> _Outcome:
        given = expectation["kwargs"]
        bounds = dict.fromkeys(("min_value", "max_value"), given["value"]) if "value" in given else given
        on_figure = {"type": "expect_column_max_to_be_between", "kwargs": {**bounds, "column": "rows"}}
        [outcome] = self._run(path, [on_figure], pd.DataFrame({"rows": [count]}))
        return outcome._replace(result={"observed_value": count})

    def on_measures(
        self, path: Path, measures: dict[str, float], examples: Mapping[str, Examples]
    ) -> list[Check]:
        """Judges a table of one row. An expectation on a figure that does not apply is left out."""
        checks, frame = [], pd.DataFrame([measures])
        expectations = _applying(_load(path), frame, skip_missing=True)
        for expectation, outcome in zip(expectations, self._run(path, expectations, frame), strict=True):
            figure, column = expectation["kwargs"].get("column"), expectation.get("meta", {}).get("column")
            words = {"observed": measures.get(figure)}
            checks.append(self._check(expectation, outcome, column, words, examples.get(figure, [])))
        return checks

    @cached_property
    def _batches(self) -> Any:
        import great_expectations as gx
        from great_expectations.data_context.types import base

        logging.getLogger("great_expectations").setLevel(logging.CRITICAL)
        config = base.DataContextConfig(
            store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            progress_bars=base.ProgressBarsConfig(globally=False),
        )
        context = gx.get_context(project_config=config, mode="ephemeral")
        asset = context.data_sources.add_pandas("log").add_dataframe_asset("table")
        return asset.add_batch_definition_whole_dataframe("all")

    def _run(self, path: Path, expectations: list[dict[str, Any]], frame: pd.DataFrame) -> list[_Outcome]:
        """Return the outcome of each expectation, in their order."""
        import great_expectations as gx

        batches = self._batches
        try:
            built = [_build(expectation, number) for number, expectation in enumerate(expectations)]
            outcomes = batches.get_batch({"dataframe": frame}).validate(
                gx.ExpectationSuite(name=path.stem, expectations=built),
                expectation_parameters=self.parameters,
                result_format={"result_format": "SUMMARY", "partial_unexpected_count": 5},
            )
        except Exception as error:  # Great Expectations raises many kinds for a mistake in a suite.
            raise InputError(f"The suite {path} cannot be run: {' '.join(str(error).split())}") from None
        found = []
        for each in sorted(outcomes.results, key=lambda each: each.expectation_config.meta["number"]):
            rows = frame.iloc[(each.result.get("partial_unexpected_index_list") or [])[:5]]
            problem = _exception_in(each.exception_info)
            found.append(_Outcome(bool(each.success), each.result, problem, example_rows(rows)))
        return found

    def _check(
        self,
        expectation: dict[str, Any],
        outcome: _Outcome,
        column: str | None,
        words: dict[str, Any],
        rows: Examples,
    ) -> Check:
        meta, result = expectation.get("meta") or {}, outcome.result
        name = str(meta.get("name") or expectation["type"])
        if outcome.success:
            return Check(name=name, column=column, passed=True)
        known = {"observed": result.get("observed_value"), "count": result.get("unexpected_count")}
        if column == "user" and isinstance(known["observed"], str | list):  # These are ids, and no count.
            ids = known["observed"] if isinstance(known["observed"], list) else [known["observed"]]
            known["observed"], rows = "user", rows or [{"user": str(user)[:200]} for user in ids[:5]]
        words = defaultdict(str, self.words | self.parameters | expectation["kwargs"] | known | words)
        if problem := outcome.problem:
            cause, cure = (
                problem,
                f"The columns are user, item, timestamp and perhaps {', '.join(OPTIONAL_FIELDS)}.",
            )
        elif "cause" in meta:
            cause, cure = (_filled(str(meta.get(key, "")), words) for key in ("cause", "cure"))
        else:
            found = (
                f"{words['count']:,} row(s) break" if words["count"] else f"{words['observed']!r:.200} breaks"
            )
            cause = f"{found} {json.dumps(expectation['kwargs'], ensure_ascii=False):.300}."
            cure = f"Mend the data, or the suite {expectation['suite']}."
        waived = not problem and expectation.get("severity", "critical") != "critical"
        message = f"{cause}\n{cure}".strip()
        return Check(name=name, column=column, passed=waived, waived=waived, message=message, examples=rows)


def _load(path: Path) -> list[dict[str, Any]]:
    try:
        listed = json.loads(path.read_text(encoding="utf-8-sig"))["expectations"]
        return [
            {"kwargs": {}, "type": one.get("expectation_type"), **one, "suite": path.name} for one in listed
        ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a Great Expectations suite ({type(error).__name__}: {error}). "
            'It must be JSON of the form {"expectations": [{"type": ..., "kwargs": {...}}]}.'
        ) from None


def _applying(
    expectations: list[dict[str, Any]], frame: pd.DataFrame, skip_missing: bool
) -> list[dict[str, Any]]:
    """Return the expectations, and with `skip_missing` only those whose column the table has."""
    columns = {*frame, "user"}
    return [one for one in expectations if not skip_missing or one["kwargs"].get("column", "user") in columns]


def _total(outcomes: list[_Outcome], mostly: float) -> _Outcome:
    """Return an expectation's outcome on a log, from those on its parts. The share `mostly` must meet it."""
    rows, blank, unexpected = (
        sum(outcome.result.get(key) or 0 for outcome in outcomes)
        for key in ("element_count", "missing_count", "unexpected_count")
    )
    problem = next((outcome.problem for outcome in outcomes if outcome.problem), None)
    holds = not unexpected or (rows - blank - unexpected) / (rows - blank) >= mostly
    examples = [row for outcome in outcomes for row in outcome.examples][:5]
    return _Outcome(holds and not problem, {"unexpected_count": unexpected}, problem, examples)


def _build(expectation: dict[str, Any], number: int) -> Any:
    """One by one, because a suite loaded whole drops an unknown expectation without a word."""
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
    from great_expectations.expectations.registry import list_registered_expectation_implementations

    kind, known = str(expectation["type"]), list_registered_expectation_implementations()
    if kind not in known:
        nearest = difflib.get_close_matches(kind, known, n=1, cutoff=0)[0]
        raise ValueError(f"{kind!r} is an unknown expectation. Did you mean {nearest!r}?")
    if expectation.get("severity", "critical") not in ("critical", "warning", "info"):
        raise ValueError("a severity must be critical, warning or info.")
    return ExpectationConfiguration(
        kind, dict(expectation["kwargs"]), meta={"number": number}
    ).to_domain_obj()


def _exception_in(info: Any) -> str | None:
    for part in [info, *info.values()] if info else []:
        if isinstance(part, Mapping) and part.get("raised_exception"):
            return str(part["exception_message"])
    return None


def _filled(template: str, words: Mapping[str, Any]) -> str:
    def fill(match: re.Match[str]) -> str:
        try:
            return format(words[match[1]], match[2] or "")
        except (TypeError, ValueError):
            return str(words[match[1]])

    return re.sub(r"\{(\w+)(?::([^{}]{1,6}))?\}", fill, template)
