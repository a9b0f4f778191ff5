import numpy as np
import pandas as pd
import pytest

from pipeline.config.settings import Settings
from pipeline.data.generator import generate
from pipeline.studies.folds import StudyData
from tests.commanding import QUICK


@pytest.fixture(scope="session")
def planted():
    return generate(100, 80, 2000, seed=3, topics=4)


@pytest.fixture(scope="session")
def side(planted):
    log, follows = planted.log, np.flatnonzero(planted.leader >= 0)
    trust = {
        "truster": log.users.ids[follows],
        "trusted": log.users.ids[planted.leader[follows]],
        "weight": 1.0,
    }
    tags = log.to_frame()[["user", "item"]].assign(tag=planted.item_topic[log.item].astype(str))
    return {"trust": pd.DataFrame(trust), "tags": tags}


@pytest.fixture(scope="session")
def study_of(planted):
    def make(changes=(), log=planted.log, side=()):
        return StudyData(log, Settings.parse(QUICK | {"study.cuts": 1} | dict(changes)), dict(side))

    return make
