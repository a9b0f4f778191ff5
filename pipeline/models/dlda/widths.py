"""Each chain's smallest session width δ, from the settings or from the log's own gaps."""

import numpy as np

from pipeline.config.dlda import DLDASettings
from pipeline.data.log import DAY, Array
from pipeline.models.histories import Histories

_USUAL_DAYS, _USUAL_GROWTH = 7.0, 8.0
_MOST_GAPS = 50  # a user counts for no more than this many, so that one account cannot decide δ


def chain_widths(settings: DLDASettings, everyone: Histories) -> Array:
    """Return each chain's δ in days.

    Where δ is found and no growth is given, they rise evenly to the span of the log.
    """
    chain, growth = np.arange(settings.chains), settings.delta_growth
    if settings.delta_days is not None:
        return np.asarray(settings.delta_days * (growth or _USUAL_GROWTH) ** chain)
    delta = found_width(everyone)
    if growth is None:
        span = np.diff(np.quantile(everyone.time, [0.01, 0.99]))[0] / DAY
        growth = max(_USUAL_GROWTH, (span / delta) ** (1 / max(chain[-1], 1)))
    return np.asarray(delta * growth**chain)


def found_width(everyone: Histories) -> float:
    """Return the gap in days that best separates sessions: Otsu's threshold on the gaps' logarithms."""
    gap, row = np.diff(everyone.time), everyone.row[1:]
    kept = (gap > 0) & (row == everyone.row[:-1])
    size, row = np.log(gap[kept] / DAY), row[kept]
    if not len(size):
        return _USUAL_DAYS
    mass, edges = np.histogram(size, 128, weights=np.minimum(1, _MOST_GAPS / np.bincount(row)[row]))
    share, level = np.cumsum(mass) / mass.sum(), np.cumsum(mass * edges[1:]) / mass.sum()
    parted = (share * level[-1] - level) ** 2 / (share * (1 - share)).clip(1e-12)
    # Where no gap lies between the two kinds, every threshold there is as good, and the middle is safest.
    best = edges[1:][parted >= (1 - 1e-9) * parted.max()]
    return float(f"{np.exp(best.mean()):.2g}")
