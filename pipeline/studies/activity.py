"""How users' activity lies in time: the first paper's section 3.1, and its figures 1, 3 and 4."""

from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from pipeline.data.log import DAY, Array, EventLog
from pipeline.errors import InputError
from pipeline.evaluation.intervals import Estimate
from pipeline.models.dlda.sessions import Method, segment
from pipeline.models.histories import Histories
from pipeline.reports.page import heading, paragraph, table
from pipeline.reports.plots import images, label_dates, panels
from pipeline.studies.findings import CLAIM_COLUMNS, FIGURE_COLUMNS, verdict
from pipeline.studies.folds import StudyData
from pipeline.studies.report import Report, compose
from pipeline.studies.variety import mean_over_users
from pipeline.words import counted

# By the fewest fixed windows in which such a user is active.
PERIODS = {"short": 1, "middle": 3, "long": 7}
_PAPER_WINDOWS = 9
_MOST_SESSIONS_SHOWN = 10
_EXAMPLES = 3
_TIMELINE_SESSIONS = 4


def session_counts(histories: Histories, delta_days: float, method: Method = "dynamic") -> Array:
    session = segment(histories, delta_days, method)
    return np.asarray(session[histories.start[1:] - 1] - session[histories.start[:-1]] + 1)


def narrow_window(data: StudyData) -> float:
    """Return the study's window in days, narrowed where the log would hold fewer than the paper's did."""
    span = float(data.log.time[-1] - data.log.time[0]) / DAY
    return min(data.settings.study.window_days, float(f"{max(span / _PAPER_WINDOWS, 1e-4):.2g}"))


def report(data: StudyData) -> Report:
    """Report on the users' activity. Guests are left out, as each basket would pass for a user of one day."""
    if data.log.is_guest.all():
        raise InputError(
            "Only guests have events in these dates, so there is no user's activity to describe."
        )
    log = data.filtered(data.log.without_guests())
    if not len(log):
        raise InputError("The paper's filter leaves no events. Leave out --paper-filter.")
    activity = _Activity(log, narrow_window(data))
    body = activity.periods() + activity.life_cycles()
    body += activity.sessions(sorted({*data.settings.study.deltas, activity.days})) + activity.timeline()
    figures = pd.DataFrame(activity.figures, columns=FIGURE_COLUMNS)
    tables = {"figures": figures, "claims": pd.DataFrame(activity.claims, columns=CLAIM_COLUMNS)}
    return compose(data, log, body, tables | activity.tables, [])


class _Activity:
    """Each section adds to `figures`, `claims` and `tables`, and returns its part of the page."""

    def __init__(self, log: EventLog, days: float) -> None:
        self.log, self.days, self.histories = log, days, Histories.of(log)
        self.window = (self.histories.time // max(1.0, days * DAY)).astype(np.int64)
        self.active = session_counts(self.histories, days, "fixed")
        self.period = np.searchsorted(list(PERIODS.values()), self.active, side="right") - 1
        self.figures: list[list[Any]] = []
        self.claims: list[tuple[str, str, str]] = []
        self.tables: dict[str, pd.DataFrame] = {}

    def periods(self) -> list[Markup]:
        title, rows = "Short-, middle- and long-period users", []
        for number, name in enumerate(PERIODS):
            share = self._mean(title, name, "", "share_of_users", self.period == number)
            self._count(title, name, "", "users", (self.period == number).sum())
            rows.append((name, int((self.period == number).sum()), str(share)))
        empty = self._mean(
            title, "all", "", "share_of_windows_empty", 1 - self.active / (np.ptp(self.window) + 1)
        )
        self._most("Most users are active for a short period", "short-period users", self.period == 0)
        self._most(
            "Few users are active for a long period", "short- and middle-period users", self.period < 2
        )
        self.claims.append(("Most of a user's fixed windows are empty", f"Share: {empty}", _over_half(empty)))
        note = (
            f"Users who are active in 1-2, 3-6, or 7 and more fixed windows of {counted(self.days, 'day')}. "
            f"The share of the log's windows in which a user has no event is {empty}."
        )
        return [
            heading(title),
            paragraph(note),
            table(pd.DataFrame(rows, columns=["Period", "Users", "Share"])),
        ]

    def life_cycles(self) -> list[Markup]:
        chosen = [
            (name, row)
            for number, name in enumerate(PERIODS)
            for row in self._typical(np.flatnonzero(self.period == number), _EXAMPLES)
        ]
        axes = panels(len(chosen), 1.9, 3.8)
        ends, frames = _moments(self.log.time[[0, -1]] // DAY * DAY + [-DAY, DAY]), []
        for panel, (name, row) in zip(axes, chosen, strict=True):
            day, events = np.unique(
                self.histories.time[self.histories.events(row)] // DAY, return_counts=True
            )
            panel.vlines(_moments(day * DAY), 0, events, clip_on=False)
            panel.set(xlim=ends, ylim=(0, None), title=f"A {name}-period user")
            panel.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
            label_dates(panel)
            day_texts = day.astype("datetime64[D]").astype(str)
            frames.append(
                pd.DataFrame(
                    {"period": name, "user": self.log.users.ids[row], "day": day_texts, "events": events}
                )
            )
        self.tables["life-cycles"] = pd.concat(frames, ignore_index=True)
        note = "Events a day, for users at the quartiles of their period's numbers of events."
        return [heading("Life cycles"), paragraph(note), images(axes, "Life cycles")]

    def sessions(self, deltas: list[float]) -> list[Markup]:
        title, rows = "Sessions per user against δ", []
        spread, extent = panels(2, 3.4)
        for delta in deltas:
            counts, x = session_counts(self.histories, delta), f"{delta:g}"
            mean = self._mean(title, "dynamic", x, "mean_sessions", counts)
            few = self._mean(title, "dynamic", x, "share_with_1_to_3", counts <= 3)
            self._count(title, "dynamic", x, "most_sessions", counts.max())
            users = np.bincount(counts.clip(max=_MOST_SESSIONS_SHOWN), minlength=_MOST_SESSIONS_SHOWN + 1)[1:]
            labels = [*map(str, range(1, _MOST_SESSIONS_SHOWN)), f"{_MOST_SESSIONS_SHOWN}+"]
            for label, count in zip(labels, users, strict=True):
                self._count(title, "dynamic", x, f"users_with_{label}", count)
            spread.plot(labels, users, marker="o", label=f"δ = {counted(delta, 'day')}")
            rows.append((x, mean, str(few), int(counts.max())))
        spread.set(xlabel="Sessions", ylabel="Users")
        spread.legend(frameon=False)
        extent.plot([row[0] for row in rows], [row[3] for row in rows], marker="o", label="most")
        extent.plot([row[0] for row in rows], [row[1].value for row in rows], marker="s", label="mean")
        extent.set(xlabel="δ, days", ylabel="Sessions per user", yscale="log")
        extent.yaxis.set_major_formatter("{x:g}")
        extent.yaxis.set_minor_formatter("")
        extent.legend(frameon=False)
        few_sessions = session_counts(self.histories, self.days) <= 3
        self._most(
            "Most users have 1 to 3 sessions", f"such users at δ = {counted(self.days, 'day')}", few_sessions
        )
        (narrow, *_, most), (wide, *_, least) = rows[0], rows[-1]
        words = f"At most {most} at δ = {narrow} days, and {least} at {wide}"
        self.claims.append(("A larger δ gives fewer sessions", words, verdict(Estimate(*[most - least] * 3))))
        shown = pd.DataFrame(rows, columns=["δ, days", "Mean sessions", "Share of users with 1 to 3", "Most"])
        return [heading(title), images([spread, extent], title), table(shown.astype({"Mean sessions": str}))]

    def timeline(self) -> list[Markup]:
        counts = session_counts(self.histories, self.days)
        distance = np.abs(counts - _TIMELINE_SESSIONS)
        (row,) = self._typical(np.flatnonzero(distance == distance.min()), 1)
        history = self.histories.take(np.array([row]))
        window, session = self.window[self.histories.events(row)], segment(history, self.days)
        moments = _moments(history.time)
        (panel,) = panels(1, 2.4)
        for height, group in ((1, session), (0, segment(history, self.days, "fixed"))):
            panel.scatter(
                moments, np.full(len(group), height), c=[f"C{n % 10}" for n in group], marker="|", s=500
            )
        edges = np.arange(window[0], window[-1] + 2) * max(1.0, self.days * DAY)
        panel.vlines(_moments(edges), -0.4, 0.4, color="grey", linestyle=":")
        panel.set_yticks([0, 1], ["Fixed\nwindows", "Dynamic\nsessions"])
        panel.set_ylim(-0.6, 1.6)
        panel.grid(False)
        label_dates(panel)
        columns = {
            "timestamp": pd.DatetimeIndex(moments, tz="UTC"),
            "session": session,
            "window": window - window[0],
        }
        self.tables["timeline"] = pd.DataFrame({"user": self.log.users.ids[row], **columns})
        note = (
            f"This user has {counts[row]} sessions at δ = {counted(self.days, 'day')}. "
            f"Fixed windows of that width part the same events into {np.ptp(window) + 1}, of which "
            f"{np.ptp(window) + 1 - self.active[row]} are empty. Each colour is one session or window."
        )
        return [heading("One user's timeline"), paragraph(note), images([panel], "One user's timeline")]

    def _typical(self, rows: Array, count: int) -> list[int]:
        """Return up to `count` of these users, evenly spaced by their numbers of events."""
        by_events = rows[np.argsort(self.histories.lengths[rows], kind="stable")]
        places = np.unique(np.arange(1, count + 1) * len(rows) // (count + 1))
        return list(by_events[places]) if len(rows) else []

    def _estimate(self, values: Array) -> Estimate:
        estimate = mean_over_users(pd.Series(self.log.users.ids, dtype=str), pd.Series(values, dtype=float))
        assert estimate is not None
        return estimate

    def _mean(self, title: str, series: str, x: str, metric: str, values: Array) -> Estimate:
        estimate = self._estimate(values)
        self.figures.append([title, series, x, metric, *estimate, len(values)])
        return estimate

    def _count(self, title: str, series: str, x: str, metric: str, value: int) -> None:
        self.figures.append([title, series, x, metric, value, np.nan, np.nan, len(self.histories)])

    def _most(self, claim: str, who: str, users: Array) -> None:
        share = self._estimate(users)
        self.claims.append((claim, f"Share of {who}: {share}", _over_half(share)))


def _over_half(share: Estimate) -> str:
    return verdict(Estimate(*(part - 0.5 for part in share)))


def _moments(time: Array) -> Array:
    return time.astype(np.int64).view("datetime64[us]")
