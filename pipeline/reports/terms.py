"""Explains the terms that a report uses, and says which way each figure is good."""

import re
from collections.abc import Iterable

from markupsafe import Markup

from pipeline.evaluation.metrics import RATING_METRICS
from pipeline.evaluation.variety import CONCENTRATION
from pipeline.reports.page import definitions, folded

# Each term, a pattern that finds it in a page's text, and its meaning.
_TERMS = [
    (
        "Champion",
        "champion",
        "The version of a model that answers requests. To promote a version is to make it the champion.",
    ),
    ("Challenger", "challenger", "A version that is compared with the champion on live traffic."),
    (
        "Gate",
        r"gate\b|promoted|refused",
        "The checks that a new version must pass to become the champion. A version that fails them is "
        "refused: it is kept, but does not answer.",
    ),
    ("Recipe", "recipe", "The settings with which a model is trained."),
    ("Baseline", "baseline", "A simple method that a model should beat."),
    (
        "Cut",
        r"cuts?\b|folds?\b",
        "A moment in the log. A model is trained on the events before it, and tested on the window of "
        "events after it, which are held out from training. Each such test is a fold.",
    ),
    ("Target", "target", "An item that a user chose after the cut, and that a list should therefore hold."),
    ("Returning user", "returning", "A user with events before the cut. A new user has none."),
    ("Fallback", "fallback", "The list for a user whom the model does not know: the recently popular items."),
    (
        "Lists for later",
        "lists for later",
        "Lists that are made once, at the cut, as for a newsletter. They are scored on all that users chose"
        " in the window after it.",
    ),
    (
        "The next item",
        "next.item",
        "Lists that are made at one moment of the window, from everyone's events until then, as on a live "
        "site. They are scored on what the user chose next.",
    ),
    (
        "Given lists",
        "given.list",
        "Lists that the site showed, put in a new order. They are scored on how high the clicked item comes.",
    ),
    (
        "95% interval",
        "interval",
        "The range, in brackets, in which a figure probably lies. A difference is significant if its "
        "interval leaves out 0.",
    ),
    (
        "Gain",
        r"gains?\b",
        "By how much one system does better than another on the same users. Above 0 is better, whatever the"
        " metric.",
    ),
    (
        "NDCG",
        "ndcg",
        "A score from 0 to 1 for a list. A target counts for more the nearer it is to the top. NDCG@10 "
        "looks at the first 10 items. Higher is better.",
    ),
    ("Precision", "precision", "The share of a list's items that the user chose. Higher is better."),
    ("Recall", "recall", "The share of the user's choices that the list held. Higher is better."),
    ("F", "F@", "The harmonic mean of precision and recall. Higher is better."),
    ("Hit rate", "hit rate", "The share of lists that held at least one target. Higher is better."),
    (
        "MAE",
        r"MAE\b",
        "Mean absolute error: how far a predicted rating is from the real one. Lower is better.",
    ),
    (
        "RMSE",
        "RMSE",
        "Root mean squared error: like the mean error of a predicted rating, but large errors count for "
        "more. Lower is better.",
    ),
    ("Coverage", "coverage", "The share of all items that are in anyone's list. Higher is more varied."),
    (
        "Concentration",
        "concentration",
        "The share of lists that hold the most listed item. Lower is more varied.",
    ),
    (
        "Novelty",
        "novelty",
        "How little known the listed items are, in bits: one more bit means half as many users. Higher is "
        "more varied.",
    ),
    (
        "Diversity",
        "diversity",
        "How unlike each other a list's items are, from 0 to 1. Higher is more varied.",
    ),
    (
        "Reranker",
        "(re)?ranker",
        "The small network that puts a few hundred promising items, the candidates, in their final order.",
    ),
    ("Session", "session", "A run of one user's events that lie close together in time."),
    ("δ (delta)", "δ", "The width of a session, in days. A larger δ gives fewer, longer sessions."),
    ("Topic", "topic", "A group of items that tend to occur in the same sessions."),
    ("Factors", "factors", "The numbers that a model learns to describe each user and each item."),
    ("Sweep", "sweep", "One pass of training over all events."),
    (
        "Seed",
        r"seeds?\b",
        "The number that fixes a fit's random choices. Another seed gives slightly different figures.",
    ),
    (
        "D-LDA",
        "D-?LDA",
        "temporec's topic model, which makes its lists by default. It learns topics from sessions, and "
        "follows how a user's topics change.",
    ),
    (
        "TemporalMF",
        "TemporalMF",
        "temporec's matrix factorisation, which predicts its ratings by default. It draws together the "
        "factors of users, and of items, that follow each other in time.",
    ),
    (
        "(paper)",
        r"\(paper\)",
        "The model with the settings of the paper that describes it, in place of temporec's own.",
    ),
    (
        "Popularity",
        "popularity",
        "A baseline that lists the items with the most interactions. Recent popularity counts new events "
        "for more than old ones.",
    ),
    (
        "Own most frequent, own most recent",
        "own most",
        "Baselines that list the items that the user chose most often, or last.",
    ),
    (
        "Biases",
        "biases",
        "A baseline that predicts a rating from the overall mean and from how far the user and the item "
        "usually lie from it.",
    ),
    ("E-LDA", "E-LDA", "A topic model like D-LDA, on fixed windows of time in place of sessions."),
    ("TItemKNN", "TItemKNN", "Lists items like the user's own, and counts recent ones for more."),
    ("TUserKNN", "TUserKNN", "Lists what similar users chose, and counts recent choices for more."),
    (
        "TIFU-KNN",
        "TIFU-KNN",
        "Mixes how often the user chose each item lately with how often similar users did.",
    ),
    ("Sequential rules", "sequential rules", "Lists what others chose soon after the user's items."),
    ("EASE", r"EASE\b", "A linear model that predicts each item from the user's other items, without time."),
    ("Implicit ALS", "implicit ALS", "A matrix factorisation of who chose what, without time."),
    ("PMF", "PMF", "A plain matrix factorisation of ratings, without time."),
    ("SocialMF", "SocialMF", "PMF that draws together users who trust each other."),
    ("TagMF", "TagMF", "PMF that also learns from the tags that users gave to items."),
    ("BPTF", "BPTF", "A Bayesian factorisation of ratings by user, item and period of time."),
    ("TimeSVD++", "TimeSVD", "A matrix factorisation of ratings in which users and items drift over time."),
]


def explained(blocks: Iterable[Markup]) -> Markup:
    """Return the meanings of the terms that these blocks use."""
    text = re.sub("<[^>]*>", " ", "".join(blocks))
    used = {term: meaning for term, use, meaning in _TERMS if re.search(rf"(?<!\w)(?:{use})", text, re.I)}
    return folded("What the words and the models' names mean", definitions(used))


def good_way(metric: str) -> str:
    """Return the words that say which way a metric is good."""
    is_cost = metric in (*RATING_METRICS, CONCENTRATION) or metric.endswith("seconds")
    return "lower is better" if is_cost else "higher is better"
