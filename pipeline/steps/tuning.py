"""The steps of the `tune` DAG. Optuna proposes in rounds, so that trials share no database."""

import math
import time
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from pipeline.config import dlda, temporalmf
from pipeline.config.recipes import Recipe, differences
from pipeline.config.settings import TUNING_ROUNDS
from pipeline.errors import FitError, InputError
from pipeline.evaluation.cuts import Cut, rolling_cuts
from pipeline.evaluation.gate import LABELS, STANDARDS, metric_label
from pipeline.evaluation.marks import RATING_METRICS, mark_all, point_metrics
from pipeline.steps.fitting import fit
from pipeline.steps.progress import say
from pipeline.steps.work import System, Work
from pipeline.tracking import runs

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

_SPACES = {"dlda": dlda.SEARCH_SPACE, "temporalmf": temporalmf.SEARCH_SPACE}


class Trial(BaseModel):
    format: Literal[1] = 1
    model: str
    number: int
    recipe: Recipe
    loss: float | None = None  # None until it is scored, or if it could not be


def propose(work: Work, round_number: int) -> list[str]:
    """The labels of this round's trials. Trial 0 is the recipe that the run would have used."""
    _windows(work)
    trials = work.settings.tune.trials
    numbers = range(round_number * trials // TUNING_ROUNDS, (round_number + 1) * trials // TUNING_ROUNDS)
    labels = []
    for model in work.models:
        start = work.candidate(model).recipe
        proposals = _ask(work, model, _trials(work, model, numbers.start), len(numbers))
        for number, proposal in zip(numbers, proposals, strict=True):
            labels.append(_label(model, number))
            if not work.store.exists(_key(work, labels[-1])):
                trial = Trial(model=model, number=number, recipe=start | proposal if number else start)
                work.store.write(_key(work, labels[-1]), trial)
    return labels


def run_trial(work: Work, label: str) -> None:
    trial = work.store.read(_key(work, label), Trial)
    metric = STANDARDS[trial.model].metric
    run_id = runs.open_child(work.name, work.plan.run_id, label, {"model": trial.model})
    runs.log(run_id, params={f"{trial.model}.{key}": value for key, value in trial.recipe.items()})
    exams, answers, started = [], [], time.perf_counter()
    try:
        for cut in _windows(work):
            train, test = cut.split(work.log)
            model = fit(work, System(label, trial.model, trial.recipe), train)
            exams.append(work.exam(train, test))
            answers.append(exams[-1].ask(model, metric not in RATING_METRICS, metric in RATING_METRICS))
    except FitError as error:
        runs.log(run_id, tags={"error": str(error)})  # A search may well try settings that diverge.
        runs.close_run(run_id, "FAILED")
        return
    metrics = point_metrics(mark_all(exams, answers))
    if metric in metrics:
        trial.loss = metrics[metric] if metric in RATING_METRICS else -metrics[metric]
        say(f"{metric_label(metric)} {metrics[metric]:.4f}")
    # Named apart from the gate's metrics, which come from other windows.
    metrics = {f"tuning/{name}": value for name, value in metrics.items()}
    runs.log(run_id, metrics=metrics | {"fit_seconds": time.perf_counter() - started})
    runs.close_run(run_id)
    work.store.write(_key(work, label), trial)


def choose(work: Work) -> None:
    """Put each model's best recipe into the plan, for the steps that every run takes."""
    for model in work.models:
        trials = _trials(work, model, work.settings.tune.trials)
        best = min(trials, key=lambda trial: math.inf if trial.loss is None else trial.loss)
        work.plan.settings |= {f"{model}.{key}": value for key, value in best.recipe.items()}
        found = differences(best.recipe, trials[0].recipe) or "the recipe that it started from"
        say(f"{LABELS[model]}: the best of {len(trials)} trials is {found}.")
    work.store.write(work.key("plan.json"), work.plan)


def _windows(work: Work) -> list[Cut]:
    """They end where the first of the windows that promotion uses begins."""
    earlier = work.training_log(next(iter(work.cuts)))
    count = work.settings.tune.cuts
    window = min(work.settings.evaluation.window * len(work.log) / len(earlier), 0.5 / count)
    if cuts := rolling_cuts(earlier, count, window):
        return cuts
    raise InputError("The log has too few distinct times to tune on. Lower evaluation.cuts, or use `run`.")


def _ask(work: Work, model: str, done: list[Trial], count: int) -> list[dict[str, Any]]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space = _distributions(work, model)
    sampler = optuna.samplers.TPESampler(
        seed=(work.settings.seed + len(done)) % 2**32, n_startup_trials=3, constant_liar=True
    )
    study = optuna.create_study(sampler=sampler)
    for trial in done:
        inside = {key: trial.recipe[key] for key in space if _holds(space[key], trial.recipe[key])}
        if trial.loss is not None:
            distributions = {key: space[key] for key in inside}
            study.add_trial(
                optuna.trial.create_trial(params=inside, distributions=distributions, value=trial.loss)
            )
    return [study.ask(space).params for _ in range(count)]


def _distributions(work: Work, model: str) -> dict[str, "BaseDistribution"]:
    """A setting that the user named stays as named."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    def distribution(key: str, values: Any) -> "BaseDistribution":
        if isinstance(values, list):
            return CategoricalDistribution(values)
        whole = isinstance(work.candidate(model).recipe[key], int)
        return (IntDistribution if whole else FloatDistribution)(values[0], values[1], log=True)

    free = {key: values for key, values in _SPACES[model].items() if f"{model}.{key}" not in work.plan.named}
    return {key: distribution(key, values) for key, values in free.items()}


def _holds(distribution: Any, value: Any) -> bool:
    if hasattr(distribution, "choices"):
        return value in distribution.choices
    return value is not None and bool(distribution.low <= value <= distribution.high)


def _trials(work: Work, model: str, count: int) -> list[Trial]:
    return [work.store.read(_key(work, _label(model, number)), Trial) for number in range(count)]


def _label(model: str, number: int) -> str:
    return f"{model}-trial-{number}"


def _key(work: Work, label: str) -> str:
    return work.key("trials", f"{label}.json")
