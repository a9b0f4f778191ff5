"""Plots, embedded in the page as images."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

# Labels may hold users' text, where a $ is not mathematics.
mpl.rcParams["text.parse_math"] = False

# In inches. MLflow's pane shows a plot of this width at about its own size.
WIDTH = 4.4


def panels(count: int, height: float = 3.0, width: float = WIDTH) -> list[Axes]:
    """Return panels that each have a figure of their own, so that a narrow page can stack them."""
    axes = [Figure(figsize=(width, height), layout="constrained").add_subplot() for _ in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return axes


def images(axes: Iterable[Axes], description: str) -> Markup:
    return Markup("").join(_image(panel, description) for panel in axes)


def _image(panel: Axes, description: str) -> Markup:
    figure, buffer = panel.get_figure(root=True), io.BytesIO()
    assert figure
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
    # The locator starts again at each month, which can put the 29th or 31st right beside the 1st.
    (start, end), ticks = panel.get_xlim(), panel.get_xticks()
    gaps = np.diff(ticks, append=np.inf)
    panel.set_xticks(ticks[(gaps > (end - start) / 10) & (ticks >= start) & (ticks <= end)])
    panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
