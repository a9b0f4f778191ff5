"""Fits the popularity baseline that a model is compared with on live traffic."""

from pipeline.recommender.classes import model_class
from pipeline.recommender.recommender import Recommender

KIND = "recent_popularity"


def baseline_like(model: Recommender) -> Recommender:
    """Return recent popularity with the model's log, its meaning of events and its rules."""
    baseline, log, feedback = model_class(KIND)(), model.log, model.feedback
    baseline.threads = model.threads
    fitted = baseline.model.fitted(feedback.interactions(log), 0, model.threads, feedback.exclude_seen)
    baseline.compose(log, feedback, fitted)
    baseline.rules = model.rules
    return baseline
