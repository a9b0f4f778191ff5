"""The shared parts: top-N, histories, questions, baselines, storage and threads."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from threading import Barrier, current_thread

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from pipeline.config.baselines import RecentPopularitySettings
from pipeline.data.cuts import Cut
from pipeline.data.generator import generate
from pipeline.data.log import DAY, UNKNOWN, EventLog
from pipeline.errors import InputError
from pipeline.kernels.threads import run_jobs, serial_blas, thread_count
from pipeline.models.histories import Histories
from pipeline.models.top_n import top_n
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.reranker.targets import next_moments, window_targets
from pipeline.recommender.classes import model_class
from pipeline.recommender.loading import load_model

Biases, Popularity, RecentPopularity = map(model_class, ("biases", "popularity", "recent_popularity"))
LOG = generate(users=200, items=80, events=3000).log


def log_of(user, item, days, rating=None):
    return EventLog.from_columns(list(user), list(item), (np.array(days) * DAY).astype(np.int64), rating)


@given(
    st.integers(1, 70) | st.integers(1, 2000), st.integers(1, 150), st.integers(1, 500), st.integers(0, 99)
)
def test_top_n_is_a_stable_sort(items, n, levels, seed):
    rng = np.random.default_rng(seed)
    scores, barred = rng.integers(-levels, levels, (3, items)).astype(np.float32), rng.integers(0, items, 4)
    lists = top_n(scores.copy(), n, barred=barred)
    for row, found in zip(scores, lists.item, strict=True):
        expected = [item for item in np.argsort(-row, kind="stable") if item not in barred][:n]
        assert found.tolist() == expected + [UNKNOWN] * (min(n, items) - len(expected))


def test_histories_agree_with_the_log_on_the_latest_rating():
    rng = np.random.default_rng(0)
    user, item, day, rating = rng.integers(0, 5, (4, 200))
    log = log_of(user, item, day, rating)
    found, expected = Histories.of(log).latest(), log.latest()
    assert sorted(zip(found.row, found.item, found.rating, strict=True)) == sorted(
        zip(expected.user, expected.item, expected.rating, strict=True)
    )


def test_a_window_wants_only_what_can_be_listed():
    log = log_of("aabbaaacbc", "xyxzzxnxyz", [1, 2, 3, 3, 5, 6, 7, 8, 9, 10])
    past, window = Cut(3 * DAY, 10 * DAY).split(log)
    targets = window_targets(past, window, Feedback())
    assert [*window.users.ids[targets["user"]] + window.items.ids[targets["item"]]] == [
        "az",
        "an",
        "cx",
        "by",
        "cz",
    ]
    # Nothing is known of c before their first event.
    assert sorted(next_moments(targets, 9, 9, seed=0)["time"] // DAY) == [5, 7, 9, 10]
    assert len(window_targets(past, window, Feedback(exclude_seen=False))) == 6


def fads(days_each):
    rng = np.random.default_rng(0)
    day = rng.uniform(0, 400, 12_000)
    item = (day // days_each * 99).astype(int) + rng.geometric(0.1, len(day))
    return log_of(rng.integers(0, 2000, len(day)), item, day)


def test_the_half_life_follows_the_pace_of_the_log():
    quick, steady = (RecentPopularity().fit(fads(days)).facts["half_life_days"] for days in (70, 1000))
    assert quick <= 16 < 64 <= steady


def test_a_row_years_ahead_does_not_move_recent_popularity():
    log = fads(70)
    stray = replace(log, time=np.append(log.time[1:], log.time[-1] + 9999 * DAY))
    stray = replace(stray, user=np.roll(log.user, -1), item=np.roll(log.item, -1))
    first, second = (RecentPopularity().fit(one).recommend(log.users.ids[:50]) for one in (log, stray))
    assert len(first.merge(second, on=["user", "item"])) >= 0.97 * len(first)


def test_popularity_counts_and_whole_numbers_are_ids():
    model = Popularity().fit(log_of(["7", "007", "a", "b"], "xyyz", [1, 2, 3, 4]))
    lists = model.recommend([7, "007"], 1)
    assert lists[["user", "item", "score"]].to_numpy().tolist() == [["7", "y", 2], ["007", "x", 1]]


def test_biases_solve_the_ridge_regression():
    users, items = len(LOG.users), len(LOG.items)
    design = np.hstack([np.eye(users)[LOG.user], np.eye(items)[LOG.item]])
    mean = LOG.rating.mean()
    biases = np.linalg.solve(design.T @ design + 4 * np.eye(users + items), design.T @ (LOG.rating - mean))
    found = Biases().fit(LOG).predict(LOG.to_frame())["prediction"]
    np.testing.assert_allclose(found, (mean + design @ biases).clip(1, 5), atol=0.01)


def test_fitting_again_forgets_the_first_log():
    model, other = Popularity().fit(LOG), log_of("ab", "xy", [1, 2])
    model.recommend(LOG.users.ids)
    assert model.fit(other).recommend(["a"])["item"].tolist() == ["y"]


@pytest.mark.parametrize("name", ["manifest.json", "model.json", "ids.json", "compressed.npz"])
@pytest.mark.parametrize("damage", ["flipped", "cut", "lost"])
def test_damage_is_noticed(tmp_path, name, damage):
    Popularity().fit(LOG).save(tmp_path)
    content = bytearray((tmp_path / name).read_bytes())
    content[-10] ^= 1
    (tmp_path / name).write_bytes(content if damage == "flipped" else content[:20])
    if damage == "lost":
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path)


def test_another_format_is_refused(tmp_path):
    Popularity().fit(LOG).save(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        load_model(tmp_path)


def test_a_setting_added_later_takes_its_old_value_in_an_old_model(tmp_path, monkeypatch):
    class Later(RecentPopularitySettings):
        novelty: bool = True

    RecentPopularity().fit(LOG).save(tmp_path)
    monkeypatch.setattr(RecentPopularity.model_type, "settings_type", Later)
    monkeypatch.setattr(RecentPopularity.model_type, "settings_when_absent", {"novelty": False})
    assert load_model(tmp_path).settings.novelty is False


def test_jobs_run_with_one_blas_thread_and_the_limit_is_lifted():
    def blas_threads(_=None):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with serial_blas():
        pass
    before = blas_threads()
    assert run_jobs(blas_threads, range(3), threads=2) == [{1}] * 3
    assert blas_threads() == before
    with pytest.raises(InputError, match="threads"):
        thread_count(0)


def test_jobs_keep_their_order_may_run_jobs_and_stop_at_a_failure():
    assert run_jobs(lambda n: run_jobs(abs, range(-n, 0), 3), range(40), 3) == [
        [*range(n, 0, -1)] for n in range(40)
    ]
    begun, meeting = [], Barrier(2, timeout=30)

    def fail_on(thread, job):
        begun.append(job)
        if job < 2:
            meeting.wait()
            if (current_thread() is main) == (thread == "caller"):
                raise ValueError(thread)
        time.sleep(0.01)

    main = current_thread()
    for thread in ("caller", "helper"):
        with pytest.raises(ValueError, match=thread):
            run_jobs(partial(fail_on, thread), range(1000), 2)
    assert len(begun) < 1000


def test_kernels_are_cached_when_neither_the_install_nor_the_home_can_be_written(tmp_path):
    (tmp_path / "twice.py").write_text(
        "from pipeline.kernels.threads import kernel\n\n@kernel\ndef twice(x):\n    return 2 * x\n"
    )
    # A file where a folder should be stops even root.
    (tmp_path / "__pycache__").touch()
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "__pycache__"))
    environment = os.environ | blocked | {"TMPDIR": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    code = "from twice import twice; print(twice(2), len(twice.stats.cache_hits))"
    printed = [
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment) for _ in "12"
    ]
    assert printed == [b"4 0\n", b"4 1\n"]


def test_the_notebook_api_loads_none_of_the_stack():
    code = "import sys; from pipeline import DLDA, TemporalMF, read_log; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"airflow", "mlflow", "great_expectations", "gensim"}


def test_a_table_of_ids_is_refused():
    with pytest.raises(InputError, match="one column"):
        Popularity().fit(LOG).recommend(pd.DataFrame({"user": ["a"]}))


def test_blas_is_serial_for_a_caller_on_any_thread():
    def blas_threads():
        with serial_blas():
            return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        assert blas_threads() == pool.submit(blas_threads).result() == {1}
