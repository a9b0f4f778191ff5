"""The steps of the `tune` DAG. Trials are proposed in rounds, so that they share no database."""

import math
import time
from typing import Literal

from pydantic import BaseModel

from pipeline.config.models import entry, trained_models
from pipeline.config.recipes import Recipe, differences
from pipeline.config.section import SearchSpace
from pipeline.config.settings import TUNING_ROUNDS
from pipeline.data.cuts import Cut
from pipeline.errors import FitError, InputError
from pipeline.evaluation import tuning
from pipeline.evaluation.backtest import System, backtest
from pipeline.evaluation.gate import FEWEST_USERS, returning_users
from pipeline.evaluation.jobs import Job
from pipeline.evaluation.metrics import loss, metric_label, point_metrics, user_metrics_by_cut
from pipeline.ranking.activity import activity_cuts
from pipeline.steps.context import RunContext
from pipeline.steps.progress import say
from pipeline.tracking import runs


class Trial(BaseModel):
    format: Literal[1] = 1
    model: str
    number: int
    recipe: Recipe
    loss: float | None = None  # None until it is scored, or if it could not be

    @property
    def rank(self) -> float:
        return math.inf if self.loss is None else self.loss


def propose(run: RunContext, round_number: int) -> list[str]:
    """Return the labels of this round's trials. Trial 0 is the recipe that the run would have used."""
    _windows(run)
    labels = []
    for model in run.models:
        first, stop = (_count(run, model) * at // TUNING_ROUNDS for at in (round_number, round_number + 1))
        done = [(trial.recipe, trial.rank) for trial in _trials(run, model, first)]
        start, space = run.candidate(model).recipe, _space(run, model)
        for number, recipe in enumerate(
            tuning.propose(start, space, done, stop - first, run.settings.seed), first
        ):
            labels.append(_label(model, number))
            if not run.store.exists(_key(run, labels[-1])):
                run.store.write(_key(run, labels[-1]), Trial(model=model, number=number, recipe=recipe))
    return labels


def run_trial(run: RunContext, label: str) -> None:
    trial = run.store.read(_key(run, label), Trial)
    settings, job = run.settings, _job(run, trial.model)
    system, metric = System(label, trial.model, trial.recipe, settings.feedback), job.metric
    run_id = runs.open_child(run.name, run.plan.run_id, label, {"model": trial.model})
    runs.log(run_id, params={f"{trial.model}.{key}": value for key, value in trial.recipe.items()})
    started, most = time.perf_counter(), settings.evaluation.max_users
    try:
        per_user = backtest(
            system,
            run.log,
            _windows(run),
            seed=settings.seed,
            threads=run.threads,
            max_users=most,
            rules=run.plan.rules,
        )
    except FitError as error:
        runs.log(run_id, tags={"error": str(error)})  # A search may well try settings that diverge.
        runs.close_run(run_id, "FAILED")
        return
    metrics = point_metrics(per_user)
    if metric in metrics:
        trial.loss = loss(metric, metrics)
        say(f"{metric_label(metric)} {metrics[metric]:.4f}")
    # Named apart from the gate's metrics, which come from other windows.
    metrics = {f"tuning/{name}": value for name, value in metrics.items()}
    runs.log(run_id, metrics=metrics | {"fit_seconds": time.perf_counter() - started})
    runs.close_run(run_id)
    run.store.write(_key(run, label), trial)


def choose(run: RunContext) -> None:
    """Put each model's best recipe into the plan, for the steps that every run takes."""
    for model in run.models:
        trials = _trials(run, model, _count(run, model))
        best = min(trials, key=lambda trial: trial.rank)
        run.plan.settings |= {f"{model}.{key}": value for key, value in best.recipe.items()}
        found = differences(best.recipe, trials[0].recipe) or "the recipe that it started from"
        say(f"{entry(model).label}: the best of {len(trials)} trials is {found}.")
    run.store.write(run.key("plan.json"), run.plan)


def _windows(run: RunContext) -> list[Cut]:
    """Return the windows to tune on. They end where the first window that promotion uses begins."""
    earlier = run.training_log(next(iter(run.cuts)))
    count = run.settings.tune.cuts
    window = tuning.tuning_window(run.log, earlier, run.settings.evaluation.window, count)
    if cuts := activity_cuts(earlier, count, window):
        return cuts
    raise InputError("The log has too few distinct times to tune on. Lower evaluation.cuts, or use `run`.")


def _job(run: RunContext, model: str) -> Job:
    """Return the job to tune for: the main one, unless the windows hold too few users for it."""
    holdouts, jobs = [run.holdout(*cut.split(run.log)) for cut in _windows(run)], run.jobs(model)
    per_user = user_metrics_by_cut(holdouts, [holdout.guess() for holdout in holdouts])
    return next((job for job in jobs if returning_users(per_user, job) >= FEWEST_USERS), jobs[0])


def _space(run: RunContext, model: str) -> SearchSpace:
    """Return a model's search space, less the settings that the user has set."""
    space = trained_models()[model].search_space
    return {key: values for key, values in space.items() if f"{model}.{key}" not in run.plan.named}


def _count(run: RunContext, model: str) -> int:
    """Return a model's number of trials.

    With nothing to search it has one, as a round with no trial at all would end the run.
    """
    is_idle = not _space(run, model) and any(_space(run, other) for other in run.models)
    return 1 if is_idle else run.settings.tune.trials


def _trials(run: RunContext, model: str, count: int) -> list[Trial]:
    return [run.store.read(_key(run, _label(model, number)), Trial) for number in range(count)]


def _label(model: str, number: int) -> str:
    return f"{model}-trial-{number}"


def _key(run: RunContext, label: str) -> str:
    return run.key("trials", f"{label}.json")
