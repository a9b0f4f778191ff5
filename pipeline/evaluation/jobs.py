"""The jobs that a model is asked to do, each with the metric and the floor that it is judged by."""

from typing import NamedTuple

from pipeline.config.models import trained_models
from pipeline.errors import InputError
from pipeline.evaluation.metrics import LIST_METRICS, NEXT, NEXT_METRICS, RATING_METRICS
from pipeline.models.catalogue import model_type


class Job(NamedTuple):
    name: str  # a plural, as the gate's reasons use it
    metric: str
    floors: tuple[str, ...]  # baselines, of which the best counts
    asked: str  # the per-user column that is above 0 for a user who was asked
    metrics: tuple[str, ...]  # those that a model may choose in place of `metric`


LISTS = Job("lists", "ndcg_at_10", ("recent_popularity",), "ranked", LIST_METRICS)
NEXT_LISTS = Job(
    "next-item lists", f"{NEXT}ndcg_at_10", ("recent_popularity",), f"{NEXT}ranked", NEXT_METRICS
)
RATINGS = Job("ratings", "rmse", ("biases",), "rated", RATING_METRICS)


def jobs_of(kind: str, has_ratings: bool, exclude_seen: bool) -> list[Job]:
    """What a model of this `kind` does on such a log, its main job first. None if it cannot be trained."""
    model, settings = model_type(kind), trained_models()[kind]
    able = [LISTS, NEXT_LISTS] * model.ranks + [RATINGS] * model.rates
    main = next((job for job in able if settings.metric in job.metrics), None)
    if main is None:
        choices = ", ".join(metric for job in able for metric in job.metrics)
        raise InputError(f"The metric of {kind} is {settings.metric!r}, and must be one of {choices}.")
    if settings.floor and not getattr(model_type(settings.floor), "rates" if main is RATINGS else "ranks"):
        raise InputError(f"The floor of {kind}, {settings.floor}, gives no {main.name}.")
    if model.needs_ratings and not has_ratings:
        return []
    jobs = []
    for job in sorted(able, key=lambda job: job is not main):
        floors = (settings.floor,) if job is main and settings.floor else job.floors
        if job is not RATINGS and not exclude_seen:
            floors = tuple(dict.fromkeys([*floors, "own_frequent"]))
        if job is not RATINGS or has_ratings:
            jobs.append(job._replace(metric=settings.metric if job is main else job.metric, floors=floors))
    return jobs
