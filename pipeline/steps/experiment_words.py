"""Puts the status of an experiment into plain words, for the terminal and for notifications."""

import pandas as pd

from pipeline.config.experiment import ExperimentSettings
from pipeline.data.log import iso_time
from pipeline.online.arms import Results
from pipeline.online.experiment import Experiment
from pipeline.online.sequential import ALPHA, Comparison
from pipeline.steps.experiment_status import Standing, Status
from pipeline.words import counted

_FEWEST_USERS = 30


def status_text(status: Status) -> str:
    paragraphs = ["No experiment has been run. Start one with `temporec experiment start`."]
    if standing := status.standing:
        paragraphs = [_heading(standing), _table(standing.results), finding(standing)]
    if status.earnings:
        own = status.settings.experiment
        heading = f"The lasting {_percent(own.baseline_share)} of users on the popularity baseline:"
        paragraphs += [heading, _table(status.earnings), earnings(status.earnings, own)]
    return "\n\n".join(paragraphs)


def design(experiment: Experiment) -> str:
    """Return a sentence that says who gets which lists."""
    challenger = _challenger(experiment)
    what = f"the champion's lists interleaved with those of {challenger}"
    what = what if experiment.interleave else f"the lists of {challenger}"
    return f"{_percent(experiment.share)} of users get {what}. The measure is {experiment.measure}."


def finding(standing: Standing) -> str:
    """Return who is ahead, by how much and how surely, and what remains to be done."""
    experiment, comparison = standing.experiment, standing.results.comparison
    if comparison.is_split_off:
        return (
            f"The split is off: the arms' sizes do not fit a share of {_percent(experiment.share)}, so there "
            "is no verdict.\nLook in the servers' logs for a challenger that fails, and for servers that "
            "cannot log their lists."
        )
    leaders = {"champion": "The champion wins.", "challenger": "The challenger wins."}
    lines = [leaders.get(standing.verdict) or _undecided(comparison), _size(comparison, experiment)]
    if standing.verdict == "undecided" and not experiment.ending and _has_size(comparison):
        lines.append(_forecast(standing))
    if standing.verdict != "undecided" and not experiment.ending:
        lines.append(_next_step(standing))
    if standing.judged_since > experiment.started:
        changed = iso_time(standing.judged_since)
        lines.append(
            f"The champion was changed by hand at {changed}, so only the lists since then are judged."
        )
    if not (standing.has_equal_data or experiment.ending):
        lines.append("The arms were fitted on different data, so part of any difference may be freshness.")
    return "\n".join(lines)


def _heading(standing: Standing) -> str:
    experiment, span = standing.experiment, _duration(standing.days)
    title = f"Experiment {experiment.number} on {standing.title}"
    if ending := experiment.ending:
        return (
            f"{title} ran for {span}, and ended at {iso_time(ending.time)} because {ending.reason}.\n"
            f"The challenger was {_challenger(experiment)}, and the measure was {experiment.measure}."
        )
    return f"{title} has run for {span}. The champion is version {standing.champion}.\n{design(experiment)}"


def _challenger(experiment: Experiment) -> str:
    return f"version {experiment.challenger}" + " (the popularity baseline)" * experiment.is_popular


def _table(results: Results) -> str:
    table = pd.DataFrame(list(results.arms.values()), list(results.arms))
    table = table if table["refunded"].any() else table.drop(columns="refunded")
    shown = {name: ("{:,.2f}" if name in ("value", "refunded") else "{:,}").format for name in table}
    return table.to_string(formatters=list(shown.values()))


def _undecided(comparison: Comparison) -> str:
    if not comparison.lift:
        return "Undecided."
    leader = "challenger" if comparison.lift > 0 else "champion"
    return f"Undecided. The {leader} is ahead, but that may be chance."


def _has_size(comparison: Comparison) -> bool:
    """Tell whether the lift is worth stating. Among a handful of users it can be anything."""
    is_decided = comparison.verdict != "undecided"
    return comparison.lift is not None and (is_decided or comparison.users >= _FEWEST_USERS)


def _size(comparison: Comparison, experiment: Experiment) -> str:
    if not comparison.users:
        if experiment.ending:
            return "The log has no list to judge it by."
        return "There is no list to judge it by yet. `temporec serve` joins it within seconds."
    if comparison.lift is None or not _has_size(comparison):
        few = _outcomes(experiment.measure) if comparison.lift is None else "users"
        return f"There are too few {few} yet to say by how much the arms differ."
    change, interval = _change(comparison.lift, experiment.measure), _range(comparison, experiment.measure)
    if experiment.interleave:
        return f"In the same lists, the challenger's items get {change} than the champion's.\n{interval}"
    return f"The challenger gets {change} per user than the champion.\n{interval}"


def _forecast(standing: Standing) -> str:
    needed, days = standing.results.comparison.users_needed, standing.days_needed
    if needed is None or days is None:
        return "The arms are so close that no verdict is in sight."
    forecast = (
        f"If that difference holds, a verdict needs about {counted(float(f'{needed:.2g}'), 'user')} in all.\n"
        f"That is roughly {_duration(days)} more at the pace so far."
    )
    most = standing.experiment.max_days
    return forecast + f" The experiment ends after {counted(most, 'day')}." * (standing.days + days > most)


def _next_step(standing: Standing) -> str:
    experiment = standing.experiment
    if standing.verdict == "champion":
        return "The DAG `monitor` will stop it. `temporec experiment stop` does so now."
    if experiment.is_rollout:
        days = counted(experiment.min_days, "day")
        return (
            f"The DAG `monitor` promotes it once it has been judged for {days}, unless a rollback holds it."
        )
    return f"`temporec promote {experiment.model} {experiment.challenger}` gives it all users."


def earnings(results: Results, settings: ExperimentSettings) -> str:
    """Return what the lists earn against the lasting share on the baseline."""
    comparison = results.comparison
    if comparison.is_split_off:
        return "The groups' sizes do not fit the share, so they are not compared."
    if comparison.lift is None:
        return f"There are too few {_outcomes(settings.measure)} yet to say what the lists earn."
    change = _change(comparison.lift, settings.measure)
    doubt = " So far that may be chance." * (comparison.verdict == "undecided")
    interval = _range(comparison, settings.measure)
    return f"Your lists get {change} per user than the baseline's.{doubt}\n{interval}"


def _change(lift: float, measure: str) -> str:
    direction = "more" if lift >= 0 else "less" if measure == "revenue" else "fewer"
    return f"{abs(lift):.1%} {direction} {measure}"


def _range(comparison: Comparison, measure: str) -> str:
    """Return the interval, and the cap that explains why the lift may differ from the table."""
    low, high = f"{comparison.low:+.1%}", comparison.high
    where = f"above {low}" if high is None else f"between {low} and {high:+.1%}"
    is_money = measure == "revenue"
    cap = f"{comparison.cap:,.2f}" if is_money else counted(comparison.cap, measure.removesuffix("s"))
    return (
        f"With {1 - ALPHA:.0%} confidence, the true change is {where}.\n"
        f"In this comparison, no user counts for more than {cap}."
    )


def _outcomes(measure: str) -> str:
    return "events with a value" if measure == "revenue" else measure


def _percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def _duration(days: float) -> str:
    if days >= 2:
        return counted(round(days), "day")
    return (
        counted(round(days * 24), "hour") if days * 24 >= 2 else counted(max(round(days * 1440), 1), "minute")
    )
