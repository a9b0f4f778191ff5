"""Ships a baseline in place of a refused model that has no champion, so that something always answers.

The baseline becomes a version of that model's registered name, so every reader of the registry finds it.
"""

from pipeline.config.models import DEFAULT_FOR_LISTS, DEFAULT_FOR_RATINGS, entry
from pipeline.evaluation.backtest import System
from pipeline.evaluation.gate import Verdict
from pipeline.recommender.classes import model_class
from pipeline.recommender.recommender import Recommender
from pipeline.steps.context import RunContext
from pipeline.steps.scoring import Evaluation
from pipeline.tracking.history import is_held
from pipeline.tracking.promotion import Case
from pipeline.tracking.registry import Registered


def baseline_for(run: RunContext, evaluation: Evaluation, model: str) -> System | None:
    """Return the baseline that ships if `model` is refused, or None if it needs none.

    Only the models that answer by default get one. Whoever names another wants that very model.
    """
    if model != DEFAULT_FOR_LISTS and not (model == DEFAULT_FOR_RATINGS and run.plan.has_ratings):
        return None
    registered = Registered(run.name, model)
    if (champion := registered.champion()) and (not champion.baseline or is_held(registered)):
        return None
    # Of the baselines that can do the model's main job, the one that beat it, or else the best at that job.
    able = {entry(kind).label: kind for kind in run.jobs(model)[0].baselines}
    margins = [margin for margin in evaluation.margins[model] if margin.floor in able]
    margins.sort(key=lambda margin: margin.finding != "worse")
    kind = able[margins[0].floor] if margins else next(iter(able.values()))
    return next(system for system in run.baselines if system.kind == kind)


def baseline_case(model: str) -> Case:
    """Return the verdict of a baseline that ships in place of `model`. It has no test to pass."""
    label = entry(model).label
    reason = (
        f"{label} was refused and has no champion, so the baseline answers in its place; "
        f"the first run in which {label} passes the gate replaces it"
    )
    return Case(alone=Verdict(passed=True, reason=reason))


def fit_baseline(run: RunContext, system: System) -> Recommender:
    """Fit a baseline on the whole log, with the run's rules."""
    model = model_class(system.kind)().fit(run.log, run.settings.seed, run.threads, **system.feedback.flat())
    model.rules, model.scenarios = run.plan.rules, run.scenarios
    return model
