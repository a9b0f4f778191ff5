import time
from concurrent.futures import ThreadPoolExecutor

from pipeline.tracking.client import client
from pipeline.tracking.lock import registry_lock


def test_one_holder_at_a_time_even_when_all_find_a_dead_holders_lock(mlflow_home):
    client().create_registered_model("shop-lock", {"beat": "last"})
    moments = []

    def hold(_):
        with registry_lock("shop", beat_seconds=0.2):
            moments.append("in")
            time.sleep(0.1)
            moments.append("out")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(hold, range(3)))
    assert moments == ["in", "out"] * 3
    assert list(client().search_registered_models()) == []
