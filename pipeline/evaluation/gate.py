"""The statistical half of promotion: tests whether a recipe is good enough to ship, at each of its jobs."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import pandas as pd
from pydantic import BaseModel

from pipeline.config.models import entry
from pipeline.evaluation.intervals import Comparison, compare, compare_with_figure
from pipeline.evaluation.jobs import AS_GIVEN, GIVEN_LISTS, LISTS, NEXT_LISTS, Job
from pipeline.evaluation.metrics import RATING_METRICS, loss, metric_label, point_metrics
from pipeline.words import counted

CHANCE = "chance"
FEWEST_USERS = 30
# With few users a clearly worse recipe often leads on average, so a loss this large must be ruled out.
LARGEST_LOSS = 0.1
# With many users any small difference is significant, so at a job that does not lead a loss must exceed this.
TOLERATED_IN_LISTS, TOLERATED_IN_RATINGS = 0.005, 0.01
# Changed code has no gain at another job to set against a loss.
CODE_TOLERATED_IN_RATINGS = 0.0025
# Lists for later say nothing where the best reach less than this share of the next item's NDCG.
NEGLIGIBLE = 0.1
_INCUMBENT = "the champion's recipe"


class Verdict(BaseModel):
    passed: bool
    reason: str
    verified: bool = True

    def along_with(self, other: "Verdict") -> "Verdict":
        """Return a verdict that passes if both do. A refusal gives only the reasons for refusing."""
        passed = self.passed and other.passed
        reason = "; ".join(each.reason for each in (self, other) if each.passed == passed)
        return Verdict(passed=passed, reason=reason, verified=self.verified)


class _Standing(NamedTuple):
    """How a recipe did at one job."""

    job: Job
    baseline: str
    to_baseline: Comparison
    to_champion: Comparison | None
    beats_baseline: bool  # significantly, or the champion's recipe does
    is_noise: bool
    users: str  # on whom it was tested, in words


def judge(
    jobs: Sequence[Job],
    ours: pd.DataFrame,
    baselines: Mapping[str, pd.DataFrame],
    champion: pd.DataFrame | None = None,
    must_gain: bool = True,
) -> Verdict:
    """Decide whether a recipe may ship. All tables are per-user metrics on the same holdouts.

    `baselines` has a table for each of the jobs' baselines, and one for CHANCE. `champion` is that of the
    champion's recipe, when another is being judged. With `must_gain`, the other must be as good on average at
    the leading job, and without it, not significantly worse.
    """
    users = {job: returning_users(ours, job) for job in jobs}
    standings = [standing_at(job, ours, baselines, champion) for job in jobs if users[job] >= FEWEST_USERS]
    if not standings:
        few = (
            f"unverified: {max(users.values())} returning users to judge by, and a test needs {FEWEST_USERS}"
        )
        if champion is not None and must_gain:
            return Verdict(passed=False, reason=f"{few}, so the champion's recipe stays", verified=False)
        return Verdict(passed=True, reason=few, verified=False)

    # The main job leads, unless only another can tell a good model from the baseline.
    leading = max(standings, key=lambda standing: (standing.beats_baseline, not standing.is_noise))
    verdicts = [_at_leading_job(leading, users[leading.job], must_gain)]
    verdicts += [_at_other_job(standing) for standing in standings if standing is not leading]
    verdicts += [_unverified(job, count) for job, count in users.items() if count < FEWEST_USERS]
    return reduce(Verdict.along_with, verdicts)


def judge_code(
    jobs: Sequence[Job],
    ours: pd.DataFrame,
    figures: Mapping[str, float],
    measured: pd.DataFrame | None,
    version: str,
) -> Verdict:
    """Decide whether changed code does worse than an earlier `version`, on that version's cuts.

    `ours` holds the new code's per-user metrics, and `measured` the version's. If the version kept only its
    overall `figures`, the test is unpaired.
    """
    if measured is not None:
        common = ours[["cut", "user"]].merge(measured[["cut", "user"]])
        ours, measured = common.merge(ours), common.merge(measured)
    for job in jobs:
        if returning_users(ours, job) < FEWEST_USERS or job.metric not in figures:
            continue
        comparison: Comparison | None
        if measured is None:
            comparison = compare_with_figure(ours, figures[job.metric], job.metric)
        else:
            comparison = compare(ours, measured, job.metric, seeded=2)
        if comparison and _is_loss(comparison, CODE_TOLERATED_IN_RATINGS):
            words = _words(comparison, version, _users_in_words(ours, job))
            loss_in = f"the code has changed, and its {job.name} are significantly worse on {version}'s cuts"
            return Verdict(passed=False, reason=f"{loss_in}: {words}")
    return Verdict(passed=True, reason=f"the changed code shows no significant loss on {version}'s cuts")


def _unverified(job: Job, users: int) -> Verdict:
    why = f"with {users} returning users"
    if job is GIVEN_LISTS:
        why = "as too few shown lists have a click, before a cut or after it"
    return Verdict(passed=True, reason=f"its {job.name} are unverified, {why}")


def _is_loss(comparison: Comparison, in_ratings: float = TOLERATED_IN_RATINGS) -> bool:
    return comparison.is_worse_by(in_ratings if comparison.metric in RATING_METRICS else TOLERATED_IN_LISTS)


def _words(comparison: Comparison, other: str, users: str, with_interval: bool = True) -> str:
    gain, metric = comparison.gain, metric_label(comparison.metric)
    interval = f" (gain {gain.value:+z.4f}, 95% interval {gain.low:+z.4f} to {gain.high:+z.4f})"
    figures = f"{metric} {comparison.ours:.4f} against {comparison.theirs:.4f} for {other}, on {users}"
    return figures + interval * with_interval


def _users_in_words(per_user: pd.DataFrame, job: Job) -> str:
    tested = per_user.loc[per_user[job.tested] > 0, "user"].nunique()
    return users_in_words(tested, returning_users(per_user, job))


def users_in_words(tested: int, returning: int) -> str:
    return counted(tested, "user") + f", {returning:,} of them returning" * (returning < tested)


def returning_users(per_user: pd.DataFrame, job: Job) -> int:
    """Count the users who can tell models apart at a job.

    A new user's list for later is the fallback, which says little about the model.
    """
    if job.tested not in per_user:
        return 0
    is_known = (per_user["group"] != "new") | (job.tested in (NEXT_LISTS.tested, GIVEN_LISTS.tested))
    return per_user.loc[(per_user[job.tested] > 0) & is_known, "user"].nunique()


def standing_at(
    job: Job, ours: pd.DataFrame, baselines: Mapping[str, pd.DataFrame], champion: pd.DataFrame | None
) -> _Standing:
    def beats(first: pd.DataFrame | None, second: pd.DataFrame) -> bool:
        comparison = None if first is None else compare(first, second, job.metric, seeded=1)
        return comparison is not None and comparison.gain.low > 0

    if job is GIVEN_LISTS:  # A model skips the cuts before which it had no shown lists to learn from.
        is_tested = ours[job.tested] > 0
        ours, baselines = ours[is_tested], {kind: table[is_tested] for kind, table in baselines.items()}
        champion = None if champion is None or job.tested not in champion else champion[is_tested]
    kind = min(job.baselines, key=lambda kind: loss(job.metric, point_metrics(baselines[kind])))
    baseline = baselines[kind]
    to_baseline = compare(ours, baseline, job.metric, seeded=1)
    assert to_baseline, "A baseline is tested on all that a model is."
    to_champion = None if champion is None else compare(ours, champion, job.metric, seeded=2)
    beats_baseline = to_baseline.gain.low > 0 or beats(champion, baseline)
    is_noise = not any(beats(system, baselines[CHANCE]) for system in (baseline, ours, champion))
    if job.tested == LISTS.tested:
        # On news, nearly all that is read after a cut did not exist at it, and what is left is luck.
        found = [point_metrics(system) for system in (baseline, ours, champion) if system is not None]
        later, soon = (max(m.get(each.metric, 0) for m in found) for each in (LISTS, NEXT_LISTS))
        is_noise |= later < NEGLIGIBLE * soon
    return _Standing(
        job,
        kind if kind == AS_GIVEN else entry(kind).label,
        to_baseline,
        to_champion,
        beats_baseline and not is_noise,
        is_noise,
        _users_in_words(ours, job),
    )


def _at_leading_job(standing: _Standing, users: int, must_gain: bool) -> Verdict:
    to_baseline, to_champion = standing.to_baseline, standing.to_champion
    baseline_words = _words(to_baseline, standing.baseline, standing.users)
    if to_baseline.gain.high < 0:
        return Verdict(passed=False, reason=f"significantly worse than the baseline: {baseline_words}")
    relation = (
        "significantly better than" if to_baseline.gain.low > 0 else "not shown to be better or worse than"
    )
    above_baseline = f"{relation} the baseline: {baseline_words}"
    if to_champion is None:
        return Verdict(passed=True, reason=above_baseline)

    words = _words(to_champion, _INCUMBENT, standing.users)
    if not must_gain:
        if _is_loss(to_champion):
            return Verdict(passed=False, reason=f"significantly worse than {_INCUMBENT}: {words}")
        return Verdict(
            passed=True, reason=f"level with {_INCUMBENT} or better: {words}; and {above_baseline}"
        )
    if to_champion.gain.value < 0:
        return Verdict(passed=False, reason=f"worse on average than {_INCUMBENT}: {words}")
    if to_champion.gain.low < -LARGEST_LOSS * to_champion.theirs:
        too_few = f"{users} users are too few to rule out a loss of {LARGEST_LOSS:.0%}"
        return Verdict(passed=False, reason=f"{too_few}: {words}")
    return Verdict(passed=True, reason=f"no worse than {_INCUMBENT}: {words}; and {above_baseline}")


def _at_other_job(standing: _Standing) -> Verdict:
    its = f"its {standing.job.name}"
    if standing.is_noise:
        its += " for later" * (standing.job.name == LISTS.name)
        return Verdict(
            passed=True, reason=f"{its} are unverified, as on this log no system does that job usefully"
        )
    for what, label, comparison in (
        ("the baseline", standing.baseline, standing.to_baseline),
        (_INCUMBENT, _INCUMBENT, standing.to_champion),
    ):
        if comparison and _is_loss(comparison):
            words = _words(comparison, label, standing.users)
            return Verdict(passed=False, reason=f"{its} are significantly worse than {what}: {words}")
    words = _words(standing.to_baseline, standing.baseline, standing.users, with_interval=False)
    relation = "beat" if standing.to_baseline.gain.low > 0 else "pass too, but are not shown to beat"
    return Verdict(passed=True, reason=f"{its} {relation} the baseline: {words}")
