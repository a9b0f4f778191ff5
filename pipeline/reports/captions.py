"""What the models' facts and curves mean. One that is not here, such as a plug-in's, goes by its name."""

from typing import NamedTuple

_NEXT = "next_"
_FACTS = {
    "candidate_recall": "Share of targets that were among the candidates, on the reranker's training windows",
    "ranker_users": "Queries that the reranker learned from: those whose candidates held a target",
    "given_ranker_users": "Shown lists with a click that the reranker of given lists learned from",
    "sessions": "Sessions that the histories were cut into",
    "sessions_per_user": "Sessions per user",
    "delta_days": "δ, the width of a session in days",
    "topic_coherence": "How often a topic's top items occur together (log scale; higher is better)",
    "user_edges": "Links between similar users, whose factors are pulled together",
    "item_edges": "Links between similar items, whose factors are pulled together",
    "fit_seconds": "Seconds to fit the model, without its reranker",
}


class Curve(NamedTuple):
    title: str
    step: str = "step"
    meaning: str = ""


_PULL = "How strongly {}' factors are drawn to those of their neighbours, as learned. It should settle."
_CURVES = {
    "log_likelihood": Curve(
        "Log-likelihood",
        "tenth of training",
        "How well the topics explain the sessions. It should rise and level off.",
    ),
    "train_rmse": Curve("Training RMSE", "sweep", "The error on the ratings that it learns from."),
    "objective": Curve("Objective", "step", "Error plus penalties. It should fall and level off."),
    "event_error": Curve("Error on events", "sweep", "The implicit loss. It should fall and level off."),
    "user_pull": Curve("Pull between users", "sweep", _PULL.format("users")),
    "item_pull": Curve("Pull between items", "sweep", _PULL.format("items")),
    "ranker_loss": Curve(
        "Reranker's loss, lists for later",
        "tenth of training",
        "Mean softmax loss: how far down it put the targets. It should fall.",
    ),
    "next_ranker_loss": Curve(
        "Reranker's loss, next item", "tenth of training", "The same, for the reranker of the next item."
    ),
    "given_ranker_loss": Curve(
        "Reranker's loss, given lists", "tenth of training", "The same, for the reranker of given lists."
    ),
}


def fact_meaning(name: str) -> str:
    if name.startswith(_NEXT) and name.removeprefix(_NEXT) in _FACTS:
        return "The same, for the next item"
    return _FACTS.get(name, "")


def in_reading_order(facts: dict[str, float]) -> list[str]:
    known = [name for fact in _FACTS for name in (fact, _NEXT + fact) if name in facts]
    return list(dict.fromkeys([*known, *facts]))


def curve_caption(name: str) -> Curve:
    return _CURVES.get(name, Curve(name.replace("_", " ")))
