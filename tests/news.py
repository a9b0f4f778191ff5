"""A made-up publisher. Readers take what has just appeared, whatever its subject."""

import numpy as np
import pandas as pd

SUBJECTS = ["kubernetes", "elections", "football", "bitcoin", "recipes", "climate", "opera", "taxes"]
ARTICLES = pd.DataFrame(
    {"item": f"a{n:03}", "title": f"The story{n} of {SUBJECTS[n % 8]}", "subject": SUBJECTS[n % 8]}
    for n in range(96)
)
_random = np.random.default_rng(0)
EVENTS = pd.DataFrame(
    {"user": f"u{n // 8}-{user}", "item": f"a{n:03}", "timestamp": 1_700_000_000 + n * 86400 + user}
    for n in range(96)
    for user in _random.choice(20, 12, replace=False)
)
# Like those of many models, they all point much the same way.
VECTORS = 3 + np.eye(8, 300)[np.arange(96) % 8] + _random.normal(0, 0.01, (96, 300))
SMALL = {"topics": 12, "sweeps": 30, "chains": 1, "ranker": {"windows": 0}}


def same_subject(model):
    """Return the share of each article's five similar ones that are on its subject."""
    similar, subject = model.similar_items(ARTICLES["item"], 5), ARTICLES.set_index("item")["subject"]
    return (similar["item"].map(subject) == similar["similar"].map(subject)).mean()
