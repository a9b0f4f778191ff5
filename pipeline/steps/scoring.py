"""The steps evaluate and score_champions."""

from collections import Counter
from functools import partial
from typing import Literal, NamedTuple

import pandas as pd
from mlflow.exceptions import MlflowException
from pydantic import BaseModel

from pipeline.config.models import entry
from pipeline.data.catalogue import EMPTY
from pipeline.data.log import DAY
from pipeline.errors import RunError
from pipeline.evaluation.backtest import System
from pipeline.evaluation.gate import CHANCE, judge
from pipeline.evaluation.holdout import Holdout
from pipeline.evaluation.intervals import Summary, summarise
from pipeline.evaluation.jobs import AS_GIVEN
from pipeline.evaluation.margins import Margin, margins
from pipeline.evaluation.metrics import metric_label, point_metrics, user_metrics, user_metrics_by_cut
from pipeline.evaluation.tested import Tested, count_tested
from pipeline.evaluation.variety import Point, curve
from pipeline.kernels.threads import run_jobs, serial_blas
from pipeline.steps import reuse
from pipeline.steps.context import WHOLE, RunContext
from pipeline.steps.fitting import load_fitted
from pipeline.steps.intake import log_snapshot
from pipeline.steps.progress import say
from pipeline.steps.ranking import load_answers
from pipeline.steps.regression import code_verdicts, keep_measured
from pipeline.steps.shipped import score_exports
from pipeline.tracking import runs
from pipeline.tracking.promotion import Case
from pipeline.tracking.registry import Registered
from pipeline.words import counted

_MAIN = ("ndcg_at_10", "next/ndcg_at_10", "given/ndcg", "rmse")
_FILE = "evaluation.json"


class Evaluation(BaseModel):
    format: Literal[1] = 1
    summaries: dict[str, Summary]  # by system
    run_ids: dict[str, str]  # by system
    cases: dict[str, Case]  # by system, for those that may ship
    margins: dict[str, list[Margin]] = {}  # by system, for the same
    variety: dict[str, list[Point]] = {}  # the same
    users: dict[str, int]  # by group
    counts: dict[str, int]
    tested: dict[str, Tested] = {}  # by system
    varied_users: int = 0  # on whom `variety` was measured

    def headline(self, label: str) -> dict[str, float]:
        return {metric: estimate.value for metric, estimate in self.summaries[label]["all"].items()}


class _Measured(NamedTuple):
    per_user: pd.DataFrame
    tested: Tested
    summary: Summary
    variety: list[Point] | None


def evaluate(run: RunContext) -> None:
    with serial_blas():  # The products are small, and its threads would only wait for each other.
        _evaluate(run)


def _measured(
    run: RunContext, holdouts: list[Holdout], earlier: Evaluation | None, system: System
) -> _Measured:
    """Return a system's figures. Those of an `earlier` run, whose backtest is reused, are not made again."""
    answers = [load_answers(run, system, cut) for cut in run.cuts]
    per_user, varied = user_metrics_by_cut(holdouts, answers), answers[-1].varied
    tested = count_tested(per_user, answers)
    if earlier:
        return _Measured(per_user, tested, earlier.summaries[system.label], earlier.variety.get(system.label))
    points = None if varied is None else curve(holdouts[-1], varied)
    return _Measured(per_user, tested, summarise(holdouts, answers, per_user), points)


def _evaluate(run: RunContext) -> None:
    holdouts = [run.holdout_at(cut) for cut in run.cuts]
    systems, earlier = run.systems, load_evaluation(run) if run.plan.reused else None
    measured = run_jobs(partial(_measured, run, holdouts, earlier), systems, run.threads)
    summaries, per_user, run_ids, variety, users = {}, {}, {}, {}, {}
    for system, own in zip(systems, measured, strict=True):
        per_user[system.label], users[system.label], summaries[system.label], points = own
        if system.ships:
            keep_measured(run, system, own.per_user)
        if points is not None:
            variety[system.label] = points
        run_ids[system.label] = _log_child(run, system, own.summary, own.per_user, points or [])

    tested = user_metrics_by_cut(holdouts, [holdout.guess() for holdout in holdouts])
    baselines = {system.kind: per_user[system.label] for system in run.baselines} | {CHANCE: tested}
    baselines[AS_GIVEN] = user_metrics_by_cut(holdouts, [holdout.as_given() for holdout in holdouts])
    counts: Counter[str] = Counter()
    for holdout in holdouts:
        counts.update(holdout.counts)
    evaluation = Evaluation(
        summaries=summaries,
        run_ids=run_ids,
        variety=variety,
        cases={
            label: case
            for model in run.models
            for label, case in _cases(run, model, per_user, baselines).items()
        },
        margins={
            system.label: earlier.margins[system.label]
            if earlier
            else margins(run.jobs(system.kind), per_user[system.label], baselines)
            for system in systems
            if system.ships
        },
        users={"all": tested["user"].nunique(), **tested.groupby("group")["user"].nunique().to_dict()},
        counts=dict(counts),
        tested=users,
        varied_users=len(holdouts[-1].varied_users) if variety else 0,
    )
    metrics = {f"test_{key}": float(count) for key, count in counts.items()}
    metrics |= {f"test_users_{group}": count for group, count in evaluation.users.items()}
    main = {
        f"{model}/{margin.comparison.metric}": margin.comparison.ours
        for model in run.models
        for margin in evaluation.margins[model]
    }
    runs.log(run.plan.run_id, metrics=metrics | main | runs.sorting_first(main))
    run.store.write(run.key(_FILE), evaluation)
    reuse.offer(run, _FILE)


def load_evaluation(run: RunContext) -> Evaluation:
    return run.store.read(run.key(_FILE), Evaluation)


def score_champions(run: RunContext) -> None:
    """Score each stored champion on the events that came after its snapshot, to show how it decays."""
    score_exports(run)
    for model, champion in run.plan.champions.items():
        if champion.snapshot == run.plan.snapshot:
            continue
        registered = Registered(run.name, model)
        version = registered.find(str(champion.number))
        try:
            stored = registered.load(version).model
        except (RunError, MlflowException) as error:
            say(str(error))  # Its successor is on the way, so this is no reason to stop.
            continue
        since, now = int(stored.log.time[-1]), int(run.log.time[-1])
        if now <= since:
            continue
        stored.threads = run.threads
        holdout = run.holdout(stored.log, run.log.between(since, now), stored.rules)
        metrics = point_metrics(user_metrics(holdout, holdout.answers_of(stored)))
        days = round((now - since) / DAY)
        if runs.is_kept(version.run_id):
            live = {f"live/{key}": value for key, value in metrics.items()}
            runs.log(version.run_id, metrics=live, step=days)
        metrics |= {"age_days": (now - since) / DAY, "version": version.number}
        runs.log(
            run.plan.run_id, metrics={f"champion/{model}/{key}": value for key, value in metrics.items()}
        )
        if metric := next((job.metric for job in run.jobs(model) if job.metric in metrics), None):
            what = f"{entry(version.baseline or model).label} version {version.number}"
            figure = f"{metric_label(metric)} {metrics[metric]:.4f}"
            say(f"{what}, on the {counted(days, 'day')} since its snapshot: {figure}")


def _cases(
    run: RunContext, model: str, per_user: dict[str, pd.DataFrame], baselines: dict[str, pd.DataFrame]
) -> dict[str, Case]:
    jobs = run.jobs(model)
    cases = {s.label: Case(alone=judge(jobs, per_user[s.label], baselines)) for s in run.contenders(model)}
    if incumbent := run.incumbent(model):
        # What events mean is the user's to say, so a change of that alone need not be a gain.
        must_gain = incumbent.recipe != run.candidate(model).recipe
        cases[model].against_incumbent = judge(
            jobs, per_user[model], baselines, per_user[incumbent.label], must_gain
        )
    if champion := run.plan.champions.get(model):
        for case in cases.values():
            case.champion = champion.number
    for label, verdict in code_verdicts(run, model, per_user).items():
        case = cases[label]
        case.alone = case.alone.along_with(verdict)
        case.against_incumbent = case.against_incumbent and case.against_incumbent.along_with(verdict)
    return cases


def _log_child(
    run: RunContext, system: System, summary: Summary, per_user: pd.DataFrame, points: list[Point]
) -> str:
    run_id = runs.open_child(run.name, run.plan.run_id, system.label, {"model": system.kind})
    fitted = load_fitted(run, system, WHOLE if system.ships else list(run.cuts)[-1])
    metrics = fitted.facts | {"fit_seconds": fitted.seconds}
    for group, estimates in summary.items():
        metrics |= {name if group == "all" else f"{group}/{name}": e.value for name, e in estimates.items()}
    for name, estimate in summary["all"].items():
        metrics |= {f"interval/{name}_low": estimate.low, f"interval/{name}_high": estimate.high}
    by_cut = pd.DataFrame([point_metrics(rows) for _, rows in per_user.groupby("cut")])
    curves = {f"curve/{name}": values for name, values in fitted.curves.items()}
    curves |= {f"by_cut/{name}": by_cut[name].tolist() for name in _MAIN if name in by_cut}
    curves |= {f"by_variety/{name}": [getattr(p, name) for p in points] for name in Point._fields if points}
    metrics |= runs.sorting_first({name: metrics[name] for name in _MAIN if name in metrics})
    params = {f"{system.kind}.{key}": value for key, value in system.recipe.items()}
    params |= {"model": system.kind, "seed": run.settings.seed} | system.feedback.flat()
    runs.log(run_id, params=params, metrics=metrics, curves=curves)
    log_snapshot(run, run_id)
    if fitted.topics:
        runs.log_text(run_id, topic_table(run, fitted.topics).to_json(orient="records"), "topics.json")
    runs.close_run(run_id)
    return run_id


def topic_table(run: RunContext, topics: list[list[str]]) -> pd.DataFrame:
    named = [[(run.log.catalogue or EMPTY).title(item) or item for item in items] for items in topics]
    return pd.DataFrame({"topic": range(1, len(topics) + 1), "items": topics, "titles": named})
