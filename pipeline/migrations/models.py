"""Brings a stored model's description and arrays from formats 1 and 2 to the current one."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.kernels import Array
from pipeline.migrations.recipes import current_settings

Arrays = dict[str, Array]
Description = dict[str, Any]

# The columns of format 2's rerankers, in order, under the names that these features have now.
_LINKS = [
    *(f"together.{name}" for name in ("lasting", "last", "liked")),
    *(f"following.{name}" for name in ("recent", "last", "soon_after")),
    "together.live",
    "following.right_after",
]
_FORMAT_2_FEATURES = [
    *("popularity.count" if trend == 4 else f"momentum.count_{trend}" for trend in range(8)),
    *(
        f"audience.{name}"
        for name in ("returning_short", "returning_long", "light_short", "light_long", "depth")
    ),
    *(f"momentum.{name}" for name in ("rise_short", "rise", "rise_long", "age", "idle", "is_new")),
    "repeats.repeat_rate",
    *(
        f"habits.{name}"
        for name in ("events", "recent_events", "idle", "idle_time", "tenure", "session_length")
    ),
    *(f"habits.{name}" for name in ("item_popularity", "item_age", "sessions_per_item")),
    *_LINKS,
    *(f"{name}_share" for name in _LINKS),
    *(f"repeats.{name}" for name in ("is_own", "sessions", "frequency", "recency", "last_time", "due")),
    *("repeats.weight", "repeats.negatives"),
    *("company.last", "company.recent", "agreement.liked", "agreement.preference"),
    *("company.users_last", "company.users_lasting", "following.lift_last", "following.lift"),
    *("words.last", "words.lasting", "taste.score", "taste.standardised"),
    *("kinship.last", "kinship.recent", "kinship.liked"),
]
_FORMAT_2_SOURCES = [
    "cooccurring",
    "following",
    "live_linked",
    "described_alike",
    "own",
    "trending",
    "popular",
]
# The beginnings of its arrays' names, and what they are now.
_FORMAT_2_PREFIXES = {
    "ranking.fallback": "fallback",
    "networks.together.": "statistics.cooccurrence.",
    "networks.following.": "statistics.transitions.",
    "networks.company": "statistics.svd_embeddings.vectors",
    "networks.opinions.": "features.agreement.",
    "words.": "statistics.words.",
    "counted.is_tick": "counts.is_interaction",
    **{f"counted.counts.{name}": f"counts.{name}" for name in ("half_life", "leaders", "gains")},
}


def in_current_format(
    version: int, description: Description, files: dict[str, Arrays]
) -> tuple[Description, Arrays]:
    """Return the description, and all arrays by their current names. `files` holds each file's arrays."""
    if version >= 3:
        return description, {name: array for arrays in files.values() for name, array in arrays.items()}
    description = description | {"settings": current_settings(version, description["settings"])}
    old = files["arrays.npz"]
    learned = _format_1_learned(description["kind"], old) if version == 1 else old
    if description["kind"] == "dlda" and "widths" not in learned:  # It was fitted in format 1.
        learned = learned | {"widths": _format_1_widths(description["settings"])}
    if version == 1:
        # Its ranker is gone. With no reranker stored, loading trains one for its topics or factors.
        description["feedback"] = {"exclude_seen": description["exclude_seen"]}
        ranking = {"fallback": old["fallback.scores"]} if "fallback.scores" in old else {}
    else:
        ranking = _format_2_ranking(files["ranking.npz"], description["settings"])
    parts = {"log": files["log.npz"], "model": learned, "ranking": ranking}
    has_details = not {"rating", "quantity", "basket"}.isdisjoint(files["log.npz"])
    description["feedback"] = description["feedback"] | {"has_details": has_details}
    return description, {
        f"{part}.{name}": array for part, own in parts.items() for name, array in own.items()
    }


def titles_beside(folder: Path) -> dict[str, str]:
    """Return the titles that release 0.1.0 stored beside a version's model, by item."""
    path = folder / "titles.json"
    return dict(json.loads(path.read_text(encoding="utf-8"))) if path.exists() else {}


def _format_1_learned(kind: str, old: Arrays) -> Arrays:
    """Return a model's own arrays. Format 1 stored only square sparse matrices, and without their shapes."""
    matrices = [name.removesuffix("source") for name in old if name.endswith(".source")]
    arrays = old | {f"{matrix}shape": np.full(2, len(old[f"{matrix}start"]) - 1) for matrix in matrices}
    # TemporalMF learned from ratings alone, which are now one of its two parts.
    return {f"ratings.{name}": array for name, array in arrays.items()} if kind == "temporalmf" else arrays


def _format_1_widths(settings: dict[str, Any]) -> Array:
    """Return the session width of each of D-LDA's chains, which format 1 left to the settings."""
    return np.asarray(settings["delta_days"] * settings["delta_growth"] ** np.arange(settings["chains"]))


def _format_2_ranking(old: Arrays, settings: dict[str, Any]) -> Arrays:
    arrays = {
        new + name.removeprefix(prefix): array
        for name, array in old.items()
        for prefix, new in _FORMAT_2_PREFIXES.items()
        if name.startswith(prefix)
    }
    if "ranking.later.usual" not in old:
        return arrays
    # Its rerankers were trained on the links of every item that has a history weight.
    arrays |= {
        f"statistics.bounds.{network}": np.array(1 << 30) for network in ("cooccurrence", "transitions")
    }
    arrays["counts.table"] = np.vstack([old["counted.counts.log_count"], old["counted.counts.totals"]])

    group = np.array([name.partition(".")[0] for name in _FORMAT_2_FEATURES])
    groups = [name for name in np.unique(group) if settings.get(f"ranker.{name}", True)]
    arrays["rerankers.components.groups"] = np.array(groups)
    arrays["rerankers.components.versions"] = np.ones(len(groups), np.int64)
    arrays["rerankers.components.sources"] = np.array(_FORMAT_2_SOURCES + ["model"] * ("taste" in groups))
    is_on = np.isin(group, groups)
    unbounded = np.full(is_on.sum(), np.inf, np.float32)  # The ranges of its training data were not stored.
    for horizon in ("later", "next"):
        linear, hidden, bias, output = (
            old[f"ranking.{horizon}.weights.{name}"] for name in ("linear", "hidden", "bias", "output")
        )
        reranker = {
            "features": np.array(_FORMAT_2_FEATURES)[is_on],
            "weights.linear": linear[is_on],
            "weights.hidden": hidden[is_on],
            "weights.bias": bias,
            "weights.output": output,
            "mean": old[f"ranking.{horizon}.usual"][is_on],
            "low": -unbounded,
            "high": unbounded,
        }
        arrays |= {f"rerankers.{horizon}.{name}": array for name, array in reranker.items()}
    return arrays
