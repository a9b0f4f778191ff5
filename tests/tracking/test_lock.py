import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow.exceptions import MlflowException
from sqlalchemy import event
from sqlalchemy.orm import Session

from pipeline.tracking.client import client
from pipeline.tracking.lock import registry_lock


def titles():
    return [model.name for model in client().search_registered_models()]


def test_one_holder_at_a_time_even_when_all_find_a_dead_holders_lock(mlflow_home):
    client().create_registered_model("shop-lock", {"beat": "last"})
    moments = []

    def hold(_):
        with registry_lock("shop", beat_seconds=0.5):
            moments.append("in")
            time.sleep(0.1)
            moments.append("out")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(hold, range(3)))
    assert moments == ["in", "out"] * 3
    assert titles() == ["shop-lock-last"]


def test_a_waiter_gets_a_lock_that_is_released_just_as_mlflow_refuses_it(mlflow_home):
    client().create_registered_model("shop-lock", {"beat": "alive"})

    def release(*_):
        client().delete_registered_model("shop-lock")

    # MLflow rolls the refused insert back, and then looks up what was in the way.
    event.listen(Session, "after_soft_rollback", release, once=True)
    try:
        with registry_lock("shop"):
            assert titles() == ["shop-lock"]
    finally:
        event.remove(Session, "after_soft_rollback", release)
    assert titles() == []


def test_a_slow_waiter_cannot_take_a_live_lock_for_the_dead_one_that_it_saw(mlflow_home):
    client().create_registered_model("shop-lock", {"beat": "last"})
    with registry_lock("shop", beat_seconds=0.01):
        pass
    with registry_lock("shop"), pytest.raises(MlflowException, match="already exists"):
        client().rename_registered_model("shop-lock", "shop-lock-last")


@pytest.mark.parametrize("has_successor", [False, True])
def test_a_holder_that_was_given_up_for_dead_leaves_the_lock_alone(mlflow_home, has_successor):
    with registry_lock("shop"):
        client().rename_registered_model("shop-lock", "shop-lock-silent")
        if has_successor:
            client().create_registered_model("shop-lock", {"holder": "next", "beat": "next"})
    assert ("shop-lock" in titles()) == has_successor
