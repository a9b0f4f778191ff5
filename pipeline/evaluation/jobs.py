"""The jobs that a model does, each with the metric and the baselines that it is judged by."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.config.models import trained_models
from pipeline.data.log import EventLog
from pipeline.errors import InputError
from pipeline.evaluation.metrics import GIVEN, LIST_METRICS, NEXT, NEXT_METRICS, RATING_METRICS
from pipeline.models.catalogue import model_type
from pipeline.ranking.feedback import Feedback


class Job(NamedTuple):
    name: str  # a plural, as the gate's reasons use it
    metric: str
    baselines: tuple[str, ...]  # their kinds; the best one counts
    tested: str  # the per-user column that is above 0 for a user who was tested
    metrics: tuple[str, ...]  # those that a model may choose in place of `metric`


LISTS = Job("lists", "ndcg_at_10", ("recent_popularity",), "ranked", LIST_METRICS)
NEXT_LISTS = Job(
    "next-item lists", f"{NEXT}ndcg_at_10", ("recent_popularity",), f"{NEXT}ranked", NEXT_METRICS
)
AS_GIVEN = "the site's own order"  # a baseline that is no model
GIVEN_LISTS = Job("given lists", f"{GIVEN}ndcg", ("recent_popularity", AS_GIVEN), f"{GIVEN}ranked", ())
RATINGS = Job("ratings", "rmse", ("biases",), "rated", RATING_METRICS)


def own_item_baselines(log: EventLog, feedback: Feedback) -> tuple[str, ...]:
    """Return the baselines that list a user's own items, if lists may hold any.

    They may where repeats are allowed, or where some events, such as views, do not bar their item.
    """
    is_open = (feedback.weight(log) > 0) & ~feedback.is_seen(log)
    return ("own_frequent", "own_recent") if not feedback.exclude_seen or is_open.any() else ()


def jobs_of(
    kind: str, has_ratings: bool, own_baselines: Sequence[str] = (), has_impressions: bool = False
) -> list[Job]:
    """Return the jobs of this `kind` of model, its main job first, or none if it cannot learn from the log.

    `own_baselines` are the log's `own_item_baselines`, which lists must match too.
    """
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
        baselines = (settings.floor,) if job is main and settings.floor else job.baselines
        if job is not RATINGS:
            baselines = tuple(dict.fromkeys([*baselines, *own_baselines]))
        if job is not RATINGS or has_ratings:
            jobs.append(
                job._replace(metric=settings.metric if job is main else job.metric, baselines=baselines)
            )
    return jobs + [GIVEN_LISTS] * (model.ranks and has_impressions)
