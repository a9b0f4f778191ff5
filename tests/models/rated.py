"""Small rated logs with one planted effect, and the error of a model on them."""

import numpy as np

from pipeline.data.log import DAY, EventLog
from pipeline.models.learned import from_arrays
from pipeline.models.temporalmf.networks import Networks
from pipeline.recommender.classes import model_class

Biases = model_class("biases")


def user_network(system, log):
    return from_arrays(Networks, system.model.prepare(log, 0, 1)).user


def random_pairs(rng, users, items, events):
    """Users, items, and days within a year."""
    return *np.divmod(rng.choice(users * items, events, replace=False), items), rng.uniform(0, 365, events)


def log_of(user, item, day, rating):
    return EventLog.from_columns(user, item, np.asarray(day) * DAY, rating)


def split(log, share=0.15):
    """A training log, and a frame of ratings held out at random."""
    held = np.random.default_rng(0).random(len(log)) < share
    return log.take(np.flatnonzero(~held)), log.take(np.flatnonzero(held)).to_frame()


def rmse(model, test, **options):
    errors = model.predict(test, **options)["prediction"].to_numpy() - test["rating"].to_numpy()
    return float(np.sqrt(np.mean(errors**2)))
