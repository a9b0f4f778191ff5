"""The steps evaluate and score_champions."""

from collections import Counter
from typing import Literal

import pandas as pd
from mlflow.exceptions import MlflowException
from pydantic import BaseModel

from pipeline.data.log import DAY
from pipeline.errors import RunError
from pipeline.evaluation.gate import LABELS, STANDARDS, judge, metric_label
from pipeline.evaluation.intervals import Summary, summarise
from pipeline.evaluation.marks import mark, mark_all, point_metrics
from pipeline.steps.fitting import load_answers, load_fitted
from pipeline.steps.intake import log_snapshot
from pipeline.steps.progress import say
from pipeline.steps.work import WHOLE, System, Work
from pipeline.tracking import runs
from pipeline.tracking.promotion import Case
from pipeline.tracking.registry import Registered


class Evaluation(BaseModel):
    format: Literal[1] = 1
    summaries: dict[str, Summary]  # by system
    run_ids: dict[str, str]  # by system
    cases: dict[str, Case]  # by system, for those that may ship
    users: dict[str, int]  # by group
    counts: dict[str, int]

    def headline(self, label: str) -> dict[str, float]:
        return {metric: estimate.value for metric, estimate in self.summaries[label]["all"].items()}


def evaluate(work: Work) -> None:
    exams = [work.exam_at(cut) for cut in work.cuts]
    systems = [system for model in work.models for system in work.contenders(model)] + work.baselines
    summaries, marks, run_ids = {}, {}, {}
    for system in systems:
        answers = [load_answers(work, system, cut) for cut in work.cuts]
        marks[system.label] = mark_all(exams, answers)
        summaries[system.label] = summarise(exams, answers)
        run_ids[system.label] = _log_child(work, system, summaries[system.label], marks[system.label])

    tested = marks[systems[0].label]
    counts: Counter[str] = Counter()
    for exam in exams:
        counts.update(exam.counts)
    evaluation = Evaluation(
        summaries=summaries,
        run_ids=run_ids,
        cases={label: case for model in work.models for label, case in _cases(work, model, marks).items()},
        users={"all": tested["user"].nunique(), **tested.groupby("group")["user"].nunique().to_dict()},
        counts=dict(counts),
    )
    metrics = {f"test_{key}": float(count) for key, count in counts.items()}
    metrics |= {f"test_users_{group}": count for group, count in evaluation.users.items()}
    for model in work.models:
        headline = evaluation.headline(model)
        metrics |= {f"{model}/{name}": headline[name] for name in ("ndcg_at_10", "rmse") if name in headline}
    runs.log(work.plan.run_id, metrics=metrics)
    work.store.write(work.key("evaluation.json"), evaluation)


def load_evaluation(work: Work) -> Evaluation:
    return work.store.read(work.key("evaluation.json"), Evaluation)


def score_champions(work: Work) -> None:
    """Score each stored champion on the events that came after its snapshot, to show how it decays."""
    for model, champion in work.plan.champions.items():
        if champion.snapshot == work.plan.snapshot:
            continue
        registered = Registered(work.name, model)
        version = registered.find(str(champion.number))
        try:
            stored = registered.load(version).model
        except (RunError, MlflowException) as error:
            say(str(error))  # Its successor is on the way, so this is no reason to stop.
            continue
        since, now = int(stored.log.time[-1]), int(work.log.time[-1])
        if now <= since:
            continue
        stored.threads = work.threads
        exam = work.exam(stored.log, work.log.between(since, now))
        metrics = point_metrics(mark(exam, exam.ask(stored)))
        days = round((now - since) / DAY)
        runs.log(version.run_id, metrics={f"live/{key}": value for key, value in metrics.items()}, step=days)
        metrics |= {"age_days": (now - since) / DAY, "version": version.number}
        runs.log(
            work.plan.run_id, metrics={f"champion/{model}/{key}": value for key, value in metrics.items()}
        )
        if (metric := STANDARDS[model].metric) in metrics:
            figure = f"{metric_label(metric)} {metrics[metric]:.4f}"
            say(f"{LABELS[model]} version {version.number}, on the {days} days since its snapshot: {figure}")


def _cases(work: Work, model: str, marks: dict[str, pd.DataFrame]) -> dict[str, Case]:
    floor = marks[STANDARDS[model].floor]
    cases = {s.label: Case(alone=judge(model, marks[s.label], floor)) for s in work.contenders(model)}
    if rival := work.rival(model):
        cases[model].rival = rival.recipe
        cases[model].against_rival = judge(model, marks[model], floor, marks[rival.label])
    return cases


def _log_child(work: Work, system: System, summary: Summary, marks: pd.DataFrame) -> str:
    run_id = runs.open_child(work.name, work.plan.run_id, system.label, {"model": system.kind})
    fitted = load_fitted(work, system, WHOLE if system.ships else list(work.cuts)[-1])
    metrics = fitted.facts | {"fit_seconds": fitted.seconds}
    for group, estimates in summary.items():
        metrics |= {name if group == "all" else f"{group}/{name}": e.value for name, e in estimates.items()}
    for name, estimate in summary["all"].items():
        metrics |= {f"interval/{name}_low": estimate.low, f"interval/{name}_high": estimate.high}
    by_cut = pd.DataFrame([point_metrics(rows) for _, rows in marks.groupby("cut")])
    curves = {f"curve/{name}": curve for name, curve in fitted.curves.items()}
    curves |= {f"by_cut/{name}": by_cut[name].tolist() for name in ("ndcg_at_10", "rmse") if name in by_cut}
    params = {f"{system.kind}.{key}": value for key, value in system.recipe.items()}
    params |= {"model": system.kind, "seed": work.settings.seed, "exclude_seen": work.settings.exclude_seen}
    runs.log(run_id, params=params, metrics=metrics, curves=curves)
    log_snapshot(work, run_id)
    if fitted.topics:
        runs.log_text(run_id, topic_table(work, fitted.topics).to_json(orient="records"), "topics.json")
    runs.close_run(run_id)
    return run_id


def topic_table(work: Work, topics: list[list[str]]) -> pd.DataFrame:
    named = [[work.titles.get(item, item) for item in items] for items in topics]
    return pd.DataFrame({"topic": range(1, len(topics) + 1), "items": topics, "titles": named})
