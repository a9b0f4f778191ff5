"""Measures what each idea is worth, by comparing a recipe with itself with one thing changed."""

from collections.abc import Mapping
from dataclasses import replace

from pipeline.config.ranker import FEATURE_GROUPS, RankerSettings
from pipeline.config.recipes import Recipe
from pipeline.config.temporalmf import ADDITIONS
from pipeline.studies.activity import narrow_window
from pipeline.studies.cells import Cell, Task
from pipeline.studies.design import Claim, Design, Experiment, Point
from pipeline.studies.folds import StudyData
from pipeline.studies.systems import Tuned, untuned
from pipeline.words import counted

TUNED: list[tuple[str, Task]] = [("temporalmf-paper", "rating")]

Changes = Mapping[str, Recipe]

SESSIONS: Changes = {
    "Dynamic sessions": {"sessions": "dynamic"},
    "Fixed windows": {"sessions": "fixed"},
    "One session a user": {"sessions": "single"},
    "With decay": {"decay": True},
    "Without decay": {"decay": False},
}
TOPICS: Changes = {
    "One chain": {"chains": 1},
    "One δ for all chains": {"delta_growth": 1},
    "Events count once": {"counts": "once"},
    "Events count by rating": {"counts": "rating"},
}
RANKINGS: Changes = {
    f"Ranking: {ranking}": {"ranking": ranking} for ranking in ("trend", "likelihood", "cosine", "walk")
}
RANKER: Changes = {
    **{f"Without {group}": {f"ranker.{group}": False} for group in FEATURE_GROUPS},
    "No hidden units": {"ranker.hidden_units": 0},
    "Fixed weights": {"ranker.windows": 0},
}
NEIGHBOURS: Changes = {
    "User neighbours": {"predict_from": "users"},
    "Item neighbours": {"predict_from": "items"},
    "Deviations from biases": {"baseline": "biases"},
    "Deviations from means": {"baseline": "mean"},
    "Deviations not calibrated": {"calibrate": False},
}
NETWORKS: Changes = {
    "Both networks": {"networks": "both"},
    "No network": {"networks": "none"},
    "User network alone": {"networks": "users"},
    "Item network alone": {"networks": "items"},
    "Networks from shuffled times": {"shuffle_times": True},
}
FACTORIZATION: Changes = {
    **{f"Without {addition}": {addition: False} for addition in ADDITIONS},
    "Gradient descent": {"solver": "map"},
}
LISTS: Changes = {
    "The loss that suits the log": {"loss": "auto"},
    "The implicit loss": {"loss": "implicit"},
    "No network": {"networks": "none"},
}
_BASE = "The recipe"
_GROUPS = "Each group of features is a setting of the reranker:\n" + "".join(
    f"{group}: {RankerSettings.model_fields[group].description}\n" for group in FEATURE_GROUPS
)


def design(data: StudyData, tuned: Tuned) -> Design:
    days = narrow_window(data)
    dlda, temporalmf = untuned(data, "dlda", "ranking"), untuned(data, "temporalmf", "rating")
    paper_dlda = untuned(data, "dlda-paper", "ranking").changed({"delta_days": days})
    paper_temporalmf = tuned("temporalmf-paper", "rating")
    # Where lists leave out a user's own items, the ranker has no repeats to use.
    ranker = {label: change for label, change in RANKER.items() if "ranker.repeats" not in change}
    at_delta = f"At δ = {counted(days, 'day')}. "

    rankings = _rows("D-LDA: each ranking", dlda, RANKINGS)
    rankings = replace(rankings, metrics=("ndcg_at_10", "novelty", "diversity", "coverage"))
    sessions = [
        _rows("D-LDA (paper): sessions and decay, for lists", paper_dlda, SESSIONS, at_delta),
        _rows(
            "D-LDA (paper): sessions and decay, for ratings",
            replace(paper_dlda, task="rating"),
            SESSIONS,
            at_delta,
        ),
        _rows("D-LDA: sessions, decay and topics", dlda, {**SESSIONS, **TOPICS}),
    ]
    networks = [
        _rows(
            "TemporalMF (paper): networks",
            paper_temporalmf,
            NETWORKS,
            "The recipe was tuned on earlier data. ",
        ),
        _rows("TemporalMF: networks", temporalmf, NETWORKS),
    ]
    experiments = [
        *sessions,
        rankings,
        _rows(
            "D-LDA: the reranker's features", dlda, ranker if data.feedback.exclude_seen else RANKER, _GROUPS
        ),
        _rows("D-LDA: ratings from neighbours", replace(dlda, task="rating"), NEIGHBOURS),
        *networks,
        _rows("TemporalMF: what it adds to the paper's model", temporalmf, FACTORIZATION),
        _rows("TemporalMF: lists", replace(temporalmf, task="ranking"), LISTS),
    ]

    claims = []
    for name, cell in (("D-LDA (paper)", paper_dlda), ("D-LDA", dlda)):
        claims += [
            _claim(
                f"{name}: dynamic sessions beat fixed windows",
                cell,
                SESSIONS,
                "Dynamic sessions",
                "Fixed windows",
            ),
            _claim(f"{name}: sessions beat none", cell, SESSIONS, "Dynamic sessions", "One session a user"),
            _claim(f"{name}: decay helps", cell, SESSIONS, "With decay", "Without decay"),
        ]
    walk = _claim(
        "The walk is more accurate than the cosine", dlda, RANKINGS, "Ranking: walk", "Ranking: cosine"
    )
    claims += [walk, replace(walk, text="The walk is more novel than the cosine", metric="novelty")]
    for name, cell in (("TemporalMF (paper)", paper_temporalmf), ("TemporalMF", temporalmf)):
        claims += [
            _claim(f"{name}: {text}", cell, NETWORKS, "Both networks", other)
            for text, other in (
                ("the networks help", "No network"),
                ("the item network adds to the users'", "User network alone"),
                ("the order of events matters", "Networks from shuffled times"),
            )
        ]
    return Design(experiments, claims)


def _metrics(cell: Cell) -> tuple[str, str]:
    return ("ndcg_at_10", "f_at_10") if cell.task == "ranking" else ("rmse", "mae")


def _rows(title: str, cell: Cell, changes: Changes, note: str = "") -> Experiment:
    """Return a row for each change, except for those that the recipe has made already."""
    base = Point(_BASE, cell)
    points = [Point(label, cell.changed(change), against=base) for label, change in changes.items()]
    if own := [point.series for point in points if point.cell == cell]:
        note += f"The recipe: {'; '.join(own).lower()}. "
    note += "Each other row changes one thing, so a negative gain is what the recipe's own choice earns."
    note += " The last row changes only the seed, which shows how far chance alone moves a fit."
    changed = [point for point in points if point.cell != cell]
    chance = Point("Another seed", replace(cell, repeat=1), against=base)
    return Experiment(title, note, [base, *changed, chance], _metrics(cell), _metrics(cell)[:1])


def _claim(text: str, cell: Cell, changes: Changes, *labels: str) -> Claim:
    better, worse = (Point(label.lower(), cell.changed(changes[label])) for label in labels)
    return Claim(text, _metrics(cell)[0], better, worse)
