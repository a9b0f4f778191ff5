"""The steps report and close."""

import shlex

import pandas as pd

from pipeline.config.project import resolve
from pipeline.errors import InputError, RunError
from pipeline.evaluation.gate import LABELS
from pipeline.reports.run import RunStory, comparison_text, run_page
from pipeline.steps import planning
from pipeline.steps.fitting import SCRATCH, load_fitted
from pipeline.steps.layers import layers
from pipeline.steps.scoring import load_evaluation, topic_table
from pipeline.steps.shipping import Decision, load_decisions
from pipeline.steps.snapshots import export_folder
from pipeline.steps.work import WHOLE, Trigger, Work
from pipeline.tracking import runs
from pipeline.tracking.registry import Registered


def report(work: Work) -> str:
    """Write the report, finish the MLflow run, and return the key of a summary for the terminal."""
    decisions = load_decisions(work)
    story = _story(work, decisions)
    html, key = run_page(story), work.report_key("report.html")
    work.store.write_text(key, html)
    runs.log_text(work.plan.run_id, html, "report.html")

    lines = [comparison_text(story), "", *story.notes, *map(str, decisions), "", *_example(work, decisions)]
    lines += ["", f"Report: {work.store.location(key)}", "", "Next:", *_next_commands(work, decisions)]
    work.store.write_text(work.key("summary.txt"), "\n".join(lines))
    print(*lines, sep="\n")

    for decision in decisions:
        folder = export_folder(work.name, decision.model, decision.version)
        if work.store.exists(folder):
            work.store.write_text(f"{folder}/_SUCCESS", "")
    work.store.remove(work.key(SCRATCH))
    fingerprint = planning.fingerprint(work.settings, work.plan.snapshot, work.plan.titles)
    runs.log(work.plan.run_id, tags={planning.FINGERPRINT_TAG: fingerprint})
    runs.close_run(work.plan.run_id)
    return work.key("summary.txt")


def refusals(work: Work) -> list[str]:
    return [str(decision) for decision in load_decisions(work) if not decision.promoted]


def close(trigger: Trigger) -> None:
    """Runs however the DAG run went. What is still open by now has failed."""
    try:
        name = resolve(*layers(trigger.changes)).name
    except InputError:
        return  # With such settings no run was opened.
    runs.close_abandoned(name, trigger.owner, "FAILED")


def _story(work: Work, decisions: list[Decision]) -> RunStory:
    evaluation = load_evaluation(work)
    fitted = {model: load_fitted(work, work.candidate(model), WHOLE) for model in work.models}
    names = LABELS | {f"{model}-champion-recipe": f"{LABELS[model]}, champion's recipe" for model in fitted}
    topics = topic_table(work, fitted["dlda"].topics)
    return RunStory(
        name=work.name,
        log=work.log,
        cuts=list(work.cuts.values()),
        summaries={names[label]: summary for label, summary in evaluation.summaries.items()},
        users=evaluation.users,
        counts=evaluation.counts,
        decisions=[(str(decision), decision.promoted) for decision in decisions],
        notes=[] if work.plan.has_ratings else ["TemporalMF was skipped: the log has no ratings."],
        curves={LABELS[model]: fit.curves for model, fit in fitted.items()},
        facts={LABELS[model]: fit.facts | {"fit_seconds": fit.seconds} for model, fit in fitted.items()},
        topics=topics["titles"].tolist(),
        settings=work.plan.settings,
    )


def _example_user(work: Work) -> str:
    """Someone active lately who has a history, and has not had everything."""
    log = work.log
    events = pd.Series(log.user).value_counts().sort_index().to_numpy()[log.user]
    fitting = (events >= 5) & (events < len(log.items) / 2)
    return str(log.users.ids[log.user[fitting][-1] if fitting.any() else log.user[-1]])


def _example(work: Work, decisions: list[Decision]) -> list[str]:
    decision = _shown(decisions)
    registered, user = Registered(work.name, "dlda"), _example_user(work)
    try:
        packaged = registered.load(registered.find(str(decision.version)))
    except RunError as error:
        return [str(error)]
    items = packaged.model.recommend([user])["item"]
    lines = [f"{rank:>4}. {packaged.titles.get(item, item)}" for rank, item in enumerate(items, 1)]
    heading = f"For user {user}, from {decision.title} version {decision.version}:"
    return ["".join(c for c in line if c.isprintable()) for line in (heading, *lines)]


def _shown(decisions: list[Decision]) -> Decision:
    return max((decision for decision in decisions if decision.model == "dlda"), key=lambda d: d.promoted)


def _next_commands(work: Work, decisions: list[Decision]) -> list[str]:
    decision, user = _shown(decisions), _example_user(work)
    words = ["temporec", "recommend", "--name", work.name, "--explain"]
    words += [f"--user={user}"] if user.startswith("-") else ["--user", user]
    words += [] if decision.promoted else ["--version", str(decision.version)]
    return [f"  {shlex.join(words)}", "  temporec up    # Airflow's and MLflow's UIs"]
