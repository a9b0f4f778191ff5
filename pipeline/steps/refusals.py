"""Says, after a refusal, what answers now and what a person can do next."""

from pipeline.config.models import entry
from pipeline.config.settings import DEFAULT_NAME
from pipeline.steps.context import RunContext
from pipeline.steps.decisions import Decision


def advice(run: RunContext, decision: Decision, decisions: list[Decision]) -> list[str]:
    """Return sentences on one of the run's `decisions`, or none unless it is a refusal."""
    if not decision.is_refused:
        return []
    return [_what_answers(run, decision, decisions), *_next_steps(run, decision)]


def with_advice(run: RunContext, decisions: list[Decision]) -> list[str]:
    """Return a paragraph for each decision, for a log or the terminal."""
    return [each.text(advice(run, each, decisions)) for each in decisions]


def _what_answers(run: RunContext, refused: Decision, decisions: list[Decision]) -> str:
    label, number = entry(refused.model).label, refused.answering
    if number is None:
        return f"No version of {label} answers, so a request for this model gets an error."
    promoted = next((each for each in decisions if each.model == refused.model and each.promoted), None)
    champion = promoted or run.plan.champions.get(refused.model)
    if champion and champion.baseline:
        return f"Requests for {label} get version {number}, which is {entry(champion.baseline).label}."
    if promoted:
        return f"Requests for {label} get version {number}: the earlier settings, trained on the new data."
    return f"Requests for {label} still get version {number}, which has not been trained again."


def _next_steps(run: RunContext, refused: Decision) -> list[str]:
    name = f" --name {run.name}" * (run.name != DEFAULT_NAME)
    steps = []
    if "too few" in refused.reason or refused.reason.startswith("unverified"):
        steps.append("To test on more users, wait for more events or raise evaluation.window.")
    if "worse than the baseline" in refused.reason:
        steps.append(f"To search for better settings, run `temporec tune{name}` or trigger the tune DAG.")
    if refused.changes:
        steps.append(
            "If the project file has the changed settings, every run tries them until you remove them."
        )
    if "failed its check" in refused.reason:
        steps.append("The stored model is at fault, so train it again.")
    elif "`temporec promote" not in refused.reason:
        command = f"temporec promote {refused.model} {refused.version}{name}"
        steps.append(f"To make version {refused.version} answer in spite of this, run `{command}`.")
    return steps
