"""Plots, embedded in the page as images."""

import base64
import io
from collections.abc import Mapping, Sequence

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

# Labels may hold users' text, where a $ is not mathematics.
mpl.rcParams["text.parse_math"] = False


def panels(count: int, height: float = 3.0, per_row: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(count, per_row)
    rows = -(-count // columns)
    figure = Figure(figsize=(min(11.5, 5.5 * columns), height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def image(figure: Figure, description: str) -> Markup:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    data = base64.b64encode(buffer.getvalue()).decode()
    return Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">').format(description, data)


def draw_intervals(panel: Axes, title: str, estimates: Mapping[str, Sequence[float]]) -> None:
    """Draw a row for each label's (value, low, high): a dot at the value, on a line from low to high."""
    for row, (value, low, high) in enumerate(estimates.values()):
        panel.hlines(row, low, high, color="C0")
        panel.plot(value, row, "o", color="C0")
    panel.set_yticks(range(len(estimates)), list(estimates))
    panel.set_ylim(len(estimates) - 0.5, -0.5)
    panel.set_title(title)


def label_dates(panel: Axes) -> None:
    """Label the horizontal axis with dates that are few and short enough not to touch."""
    locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    panel.xaxis.set_major_locator(locator)
    panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
