"""One run's results, as a page and as a table for the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from markupsafe import Markup

from pipeline.data.log import EventLog, iso_time
from pipeline.evaluation.cuts import Cut
from pipeline.evaluation.exam import LENGTHS
from pipeline.evaluation.gate import metric_label
from pipeline.evaluation.intervals import GROUPS, Summary
from pipeline.reports.page import folded, heading, page, paragraph, table
from pipeline.reports.plots import draw_intervals, image, panels

_HEADLINE = ("ndcg_at_10", "precision_at_10", "recall_at_10", "coverage_at_10", "rmse", "mae")
_GROUP_WORDS = {
    "all": "All users",
    "new": "New users: no event before the cut, so they get the fallback",
    "light": "Light users: at most the median number of events before the cut",
    "heavy": "Heavy users: more than the median",
}
_COUNT_WORDS = {
    "events": "Held-out events",
    "of_users_not_sampled": "less those of users beyond evaluation.max_users",
    "repeats_in_window": "less repeats of one user and item within a window",
    "already_had": "less items that the user already had (their ratings are still predicted)",
    "targets": "Targets for the lists",
    "targets_of_new_users": "of which by new users",
    "targets_of_new_items": "of which for new items, which no list can hold",
}


@dataclass(frozen=True)
class RunStory:
    name: str
    log: EventLog
    cuts: list[Cut]
    summaries: dict[str, Summary]
    users: dict[str, int]
    counts: dict[str, int]
    decisions: list[tuple[str, bool]]
    notes: list[str]
    curves: dict[str, dict[str, list[float]]]
    facts: dict[str, dict[str, float]]
    topics: list[list[str]]
    settings: dict[str, Any]


def comparison_text(story: RunStory) -> str:
    frame = _comparison(story, "all", _HEADLINE, with_interval=("ndcg_at_10", "rmse"))
    rows = [list(frame.columns), *frame.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([_scope(story), *lines])


def run_page(story: RunStory) -> str:
    return page(f"Training run: {story.name}", _blocks(story))


def _scope(story: RunStory) -> str:
    counts, users = story.counts, story.users
    left_out = {"of_users_not_sampled": "of users outside the sample", "already_had": "of items already had"}
    apart = "".join(f", {counts[key]:,} {words}" for key, words in left_out.items() if counts[key])
    return (
        f"Tested on {len(story.cuts)} cut{'s' * (len(story.cuts) > 1)} in time: "
        f"{counts['events']:,} events{apart}; "
        f"{users['all']:,} users, {users.get('new', 0):,} of them new. 95% intervals in brackets."
    )


def _blocks(story: RunStory) -> Iterator[Markup]:
    yield from (paragraph(text, "good" if promoted else "bad") for text, promoted in story.decisions)
    yield from map(paragraph, story.notes)

    yield heading("Comparison")
    yield paragraph(_scope(story))
    yield _interval_plot(story)
    yield table(_comparison(story, "all", _HEADLINE, with_interval=("ndcg_at_10", "rmse")))
    for group in (group for group in GROUPS if group in story.users):
        sets = [[f"{name}_at_{n}" for name in ("precision", "recall", "f", "ndcg")] for n in LENGTHS]
        sets.append(["coverage_at_10", "mae", "rmse"])
        tables = (table(_comparison(story, group, metrics, with_interval=metrics)) for metrics in sets)
        yield folded(f"{_GROUP_WORDS[group]} ({story.users[group]:,})", *tables)

    yield heading("Data")
    log = story.log
    yield paragraph(
        f"{len(log):,} events by {len(log.users):,} users on {len(log.items):,} items, "
        f"from {iso_time(log.time[0])} to {iso_time(log.time[-1])}."
    )
    yield _timeline(story)
    counted = [(words, f"{story.counts[key]:,}") for key, words in _COUNT_WORDS.items()]
    yield table(pd.DataFrame(counted, columns=["Where the test events went", "Count"]))

    yield heading("The models that were registered")
    yield from _curve_plot(story)
    for model, facts in story.facts.items():
        yield folded(f"What {model} chose and measured", table(_pairs(facts, "Fact")))
    topics = {number: " · ".join(titles) for number, titles in enumerate(story.topics, 1)}
    yield folded("Each topic's top items", table(_pairs(topics, "Topic")))
    yield folded("Settings", table(_pairs(story.settings, "Setting")))


def _pairs(values: dict[Any, Any], label: str) -> pd.DataFrame:
    return pd.DataFrame(list(values.items()), columns=[label, "Value"], dtype=object)


def _comparison(
    story: RunStory, group: str, metrics: Sequence[str], with_interval: Sequence[str]
) -> pd.DataFrame:
    columns: dict[str, list[str]] = {"System": list(story.summaries)}
    for metric in metrics:
        found = [summary[group].get(metric) for summary in story.summaries.values()]
        if any(found):
            columns[metric_label(metric)] = [
                "-" if e is None else str(e) if metric in with_interval else f"{e.value:.4f}" for e in found
            ]
    return pd.DataFrame(columns)


def _interval_plot(story: RunStory) -> Markup:
    titles = {"ndcg_at_10": "NDCG@10, higher is better", "rmse": "RMSE, lower is better"}
    found = {
        title: {system: s["all"][metric] for system, s in story.summaries.items() if metric in s["all"]}
        for metric, title in titles.items()
    }
    found = {title: estimates for title, estimates in found.items() if estimates}
    if not found:
        return paragraph("No held-out event could be tested.")
    figure, axes = panels(len(found), height=2.6)
    for panel, (title, estimates) in zip(axes, found.items(), strict=True):
        draw_intervals(panel, title, estimates)
    return image(figure, "Each system's NDCG@10 and RMSE, with 95% intervals")


def _timeline(story: RunStory) -> Markup:
    figure, (panel,) = panels(1, height=2.4)
    figure.set_figwidth(11)
    stray = len(story.log) // 10_000
    times = story.log.time[stray : len(story.log) - stray]
    counts = pd.Series(times).value_counts(bins=120, sort=False)
    edges = pd.to_datetime([int(interval.left) for interval in counts.index], unit="us")
    panel.fill_between(edges, counts.to_numpy(), step="post")
    for cut in story.cuts:
        panel.axvline(pd.to_datetime(cut.time, unit="us"), color="C3", linestyle="--")  # type: ignore[arg-type]
    panel.set(title="Events over time, and the cuts", ylabel="events", ylim=(0, None))
    return image(figure, "Events over time, with a dashed line at each cut")


def _curve_plot(story: RunStory) -> Iterator[Markup]:
    curves = {
        f"{model}: {name.replace('_', ' ')}": curve
        for model, named in story.curves.items()
        for name, curve in named.items()
    }
    if curves:
        figure, axes = panels(len(curves), height=2.6)
        for panel, (title, curve) in zip(axes, curves.items(), strict=True):
            panel.plot(range(1, len(curve) + 1), curve)
            panel.set(title=title, xlabel="step")
        yield image(figure, "Learning curves")
