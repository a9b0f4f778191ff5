"""One run's results, as a page and as a table for the terminal."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import pandas as pd
from markupsafe import Markup

from pipeline.data.log import iso_time
from pipeline.evaluation.holdout import LENGTHS
from pipeline.evaluation.intervals import GROUPS
from pipeline.evaluation.metrics import GIVEN_METRICS, HIT_RATE, NEXT, NEXT_METRICS, metric_label
from pipeline.evaluation.tested import counted_under
from pipeline.evaluation.variety import CONCENTRATION, COVERAGE, NOVELTY, VARIETY_METRICS
from pipeline.reports.answer import first_screen
from pipeline.reports.captions import curve_caption, fact_meaning, in_reading_order
from pipeline.reports.page import captioned, folded, heading, page, paragraph, table
from pipeline.reports.plots import draw_intervals, images, label_dates, panels
from pipeline.reports.results import RunResults
from pipeline.reports.scenarios import scenario_blocks
from pipeline.reports.served import served_blocks
from pipeline.reports.shipped import shipped_blocks
from pipeline.reports.terms import explained, good_way
from pipeline.reports.variety import variety_curves, variety_notes
from pipeline.words import counted

_MAIN = ("ndcg_at_10", "next/ndcg_at_10", "given/ndcg", "rmse")
_GROUP_WORDS = {
    "all": "All users",
    "new": "New users: no event before the cut, so their lists for later are the fallback",
    "light": "Light users: at most the median number of events before the cut",
    "heavy": "Heavy users: more than the median",
}
_COUNT_WORDS = {
    "events": "Held-out events",
    "of_guests": "less those of guests, who get no lists",
    "not_targets": "less those that are no target, such as refunds or a shop's views",
    "of_users_not_sampled": "less those of users beyond evaluation.max_users",
    "repeats_in_window": "less repeats of one user and item within a window",
    "already_had": "less items that the user already interacted with (their ratings are still predicted)",
    "barred": "less items that the rules or the catalogue keep out of lists",
    "targets": "Targets for the lists",
    "targets_of_new_users": "of which by new users",
    "targets_of_new_items": "of which for items with no event before the cut",
}


def comparison_text(results: RunResults) -> str:
    frame = _comparison(results, "all", _MAIN)
    headers = zip_longest(*(name.split("\n") for name in frame.columns), fillvalue="")
    rows = [*headers, *frame.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([_scope(results), *lines])


def run_page(results: RunResults) -> str:
    first, rest = list(first_screen(results)), list(_details(results))
    return page(f"Training run: {results.name}", [*first, explained([*first, *rest]), *rest])


def _scope(results: RunResults) -> str:
    counts, users = results.counts, results.users
    left_out = {
        "of_guests": "of guests",
        "not_targets": "that are no target",
        "of_users_not_sampled": "of users outside the sample",
        "already_had": "of items already seen",
        "barred": "of items that the rules bar",
    }
    apart = "".join(f", {counts[key]:,} {words}" for key, words in left_out.items() if counts.get(key))
    return (
        f"Tested on {counted(len(results.cuts), 'cut')} in time: "
        f"{counted(counts['events'], 'event')}{apart}; "
        f"{counted(users['all'], 'user')} in all, {users.get('new', 0):,} of them new at some cut. "
        "95% intervals in brackets."
    )


def _details(results: RunResults) -> Iterator[Markup]:
    yield paragraph(
        f"{_scope(results)} A cut is a moment in the log: models learn from the events before it, and are "
        f"tested on those after it. A list holds {LENGTHS[0]} items. At each job, a model is compared with "
        "the best simple method, the baseline. Not every user can be tested at every job, so each figure "
        "has its own number of users."
    )
    yield from map(paragraph, [*results.notes, *variety_notes(results)])
    yield from served_blocks(results.served, results.settings.get("results.keep_days", 0))
    yield from shipped_blocks(results.shipped)
    yield from _comparisons(results)
    yield from scenario_blocks(results.scenarios)
    yield from _variety(results)
    yield from _data(results)
    for model in results.facts:
        yield from _inside(results, model)
    yield heading("Settings")
    yield folded("Every setting of this run", table(_pairs(results.settings, "Setting", "Value")))


def _comparisons(results: RunResults) -> Iterator[Markup]:
    yield heading("Comparison")
    yield from _interval_plots(results)
    yield table(_comparison(results, "all", _MAIN), "figures")
    yield paragraph(
        "Every metric, by group of users. Users are grouped anew at each cut, so one who is new at the first "
        "may be light or heavy at the next, and the groups can add up to more than all."
    )
    sets = [[f"{name}_at_{n}" for name in ("precision", "recall", "f", "ndcg")] for n in LENGTHS]
    sets += [
        list(NEXT_METRICS),
        list(GIVEN_METRICS),
        [HIT_RATE, NEXT + HIT_RATE, *VARIETY_METRICS],
        ["mae", "rmse"],
    ]
    for group in (group for group in GROUPS if group in results.users):
        frames = (_comparison(results, group, metrics) for metrics in sets)
        tables = (table(frame, "figures") for frame in frames if len(frame.columns) > 1)
        yield folded(f"{_GROUP_WORDS[group]} ({counted(results.users[group], 'user')})", *tables)


def _variety(results: RunResults) -> Iterator[Markup]:
    yield heading("Variety")
    yield paragraph(
        "Concentration is the share of lists that hold the most listed item. Novelty is how little known "
        "the listed items are, and coverage is the share of items that are in anyone's list."
    )
    yield table(_comparison(results, "all", ["ndcg_at_10", CONCENTRATION, NOVELTY, COVERAGE]), "figures")
    yield from variety_curves(results)


def _data(results: RunResults) -> Iterator[Markup]:
    log = results.log
    yield heading("Data")
    yield paragraph(
        f"{counted(len(log), 'event')} by {counted(int((~log.is_guest).sum()), 'user')} on "
        f"{counted(len(log.items), 'item')}, from {iso_time(log.time[0])} to {iso_time(log.time[-1])}."
    )
    yield _timeline(results)
    counts = {words: f"{results.counts.get(key, 0):,}" for key, words in _COUNT_WORDS.items()}
    yield table(_pairs(counts, "Where the test events went", "Count"))


def _inside(results: RunResults, model: str) -> Iterator[Markup]:
    facts = results.facts[model]
    yield heading(f"Inside this run's fit of {model}")
    rows = [
        (Markup("<code>{}</code><br>{}").format(name, fact_meaning(name)), facts[name])
        for name in in_reading_order(facts)
    ]
    yield table(pd.DataFrame(rows, columns=["Name in MLflow, and meaning", "Value"], dtype=object), "facts")
    if any(name.endswith("candidate_recall") for name in facts):
        yield paragraph("The reranker only orders the candidates, so a target outside them is always missed.")
    for name, curve in results.curves[model].items():
        caption = curve_caption(name)
        (panel,) = panels(1, height=2.1, width=3.2)
        panel.plot(range(1, len(curve) + 1), curve)
        panel.set_title(caption.title, fontsize="medium")
        panel.set_xlabel(caption.step)
        panel.locator_params(axis="x", integer=True, nbins=5)
        yield captioned(images([panel], caption.title), caption.meaning)
    if top := results.topics.get(model):
        topics = {number: " · ".join(titles) for number, titles in enumerate(top, 1)}
        yield folded("Each topic's top items", table(_pairs(topics, "Topic", "Items")))


def _pairs(values: dict[Any, Any], *columns: str) -> pd.DataFrame:
    return pd.DataFrame(list(values.items()), columns=list(columns), dtype=object)


def _comparison(results: RunResults, group: str, metrics: Sequence[str]) -> pd.DataFrame:
    """Return a row for each system that has any of these metrics."""
    columns: dict[str, list[str]] = {"System": list(results.summaries)}
    for metric in metrics:
        found = [summary.get(group, {}).get(metric) for summary in results.summaries.values()]
        if any(found):
            header = f"{metric_label(metric)}\n{good_way(metric)}\n{_users(results, group, metric)}"
            columns[header] = ["-" if e is None else str(e) for e in found]
    frame = pd.DataFrame(columns)
    return frame[(frame.iloc[:, 1:] != "-").any(axis=1)]


def _users(results: RunResults, group: str, metric: str) -> str:
    """Say on how many users a metric rests. Systems differ where one of them had to skip a cut."""
    counts = {users[group].get(counted_under(metric), 0) for users in results.tested.values()} - {0}
    fewest, most = min(counts, default=0), max(counts, default=0)
    return f"{fewest:,} to " * (fewest < most) + counted(most, "user")


def _interval_plots(results: RunResults) -> Iterator[Markup]:
    titles = {
        "ndcg_at_10": ("Lists for later", "NDCG@10, with its 95% interval. Higher is better."),
        "next/ndcg_at_10": ("The next item", "NDCG@10, with its 95% interval. Higher is better."),
        "given/ndcg": ("Given lists", "NDCG over whole lists, with its 95% interval. Higher is better."),
        "rmse": ("Ratings", "RMSE, with its 95% interval. Lower is better."),
    }
    for metric, (title, caption) in titles.items():
        found = {system: s["all"][metric] for system, s in results.summaries.items() if metric in s["all"]}
        if found:
            (panel,) = panels(1, height=2.1, width=3.4)
            draw_intervals(panel, title, found)
            panel.locator_params(axis="x", nbins=3)
            caption += f" Tested: {_users(results, 'all', metric)}."
            yield captioned(images([panel], f"{title}: {caption}"), caption)
    yield paragraph(
        "Intervals that overlap can still hide a clear difference, as all systems face the same users. "
        "The answers at the top compare them user by user."
    )


def _timeline(results: RunResults) -> Markup:
    (panel,) = panels(1, height=2.4)
    stray = len(results.log) // 10_000
    times = results.log.time[stray : len(results.log) - stray]
    counts = pd.Series(times).value_counts(bins=120, sort=False)
    edges = pd.to_datetime([int(interval.left) for interval in counts.index], unit="us")
    panel.fill_between(edges, counts.to_numpy(), step="post")
    for cut in results.cuts:
        panel.axvline(pd.to_datetime(cut.time, unit="us"), color="C3", linestyle="--")  # type: ignore[arg-type]
    panel.set(title="Events over time, and the cuts (dashed)", ylabel="events", ylim=(0, None))
    label_dates(panel)
    return images([panel], "Events over time, with a dashed line at each cut")
