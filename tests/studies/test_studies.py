import re
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pytest

from pipeline.config import study
from pipeline.config.dlda import DLDASettings
from pipeline.config.models import BUILT_IN
from pipeline.config.temporalmf import TemporalMFSettings
from pipeline.data.cuts import rolling_cuts
from pipeline.evaluation.backtest import System, backtest
from pipeline.evaluation.metrics import point_metrics, user_metrics
from pipeline.recommender.classes import model_class
from pipeline.studies import ablation, catalogue, compare
from pipeline.studies.cells import Cell, Result, run_cells
from pipeline.studies.design import Claim, Point
from pipeline.studies.findings import CLOSE, FAILS, HOLDS, NOT_RUN, Findings
from pipeline.studies.systems import SYSTEMS, Tuned, trials, untuned

SMALL = {
    "dlda.sweeps": 6,
    "dlda.ranker.windows": 1,
    "temporalmf.sweeps": 6,
    "temporalmf.ranker.windows": 1,
    "study.trials": 1,
    "study.deltas": "7,60",
    "study.topics": "4,8",
    "study.neighbours": "5,50",
    "study.factors": "2,4",
    "study.network_weights": "0,1",
}


def conduct(data):
    results = {}
    for phase in ("tuning", "test"):
        for cells in catalogue.fits(data, phase, results.__getitem__):
            results |= zip(cells, run_cells(data, cells, 1), strict=True)
    return catalogue.report(data, results.__getitem__)


def figure(report, experiment, series, metric):
    rows = report.tables["figures"].set_index(["experiment", "series", "metric"]).sort_index()
    return rows.loc[[(experiment, series, metric)]].set_index("x")


def test_every_kind_of_model_is_a_system():
    assert set(SYSTEMS) == set(get_args(study.System))
    assert {system.kind for system in SYSTEMS.values()} == set(BUILT_IN)


def test_every_switch_has_its_row_in_the_ablation(study_of):
    data = study_of({"exclude_seen": False, "study.trials": 1})
    points = ablation.design(data, Tuned(data, None)).points
    for system, settings in (("dlda", DLDASettings), ("temporalmf", TemporalMFSettings)):
        recipes = [point.cell.recipe for point in points if point.cell.system == system]
        for key, field in settings.fields():
            # Both models have one ranker, and both engines one model.
            if key != "engine" and not (system == "temporalmf" and key.startswith("ranker.")):
                choices = (True, False) if field.annotation is bool else get_args(field.annotation)
                assert {c for c in choices if isinstance(c, bool | str)} <= {r[key] for r in recipes}, key


def test_every_system_gets_the_same_number_of_trials(study_of):
    data = study_of({"study.trials": 4})
    for system, task in compare.TUNED:
        tried = trials(data, system, task)
        assert len(set(tried)) == (
            0 if system in ("popularity", "recent_popularity", "own_frequent", "own_recent", "biases") else 4
        ), system
        assert not tried or tried[0].recipe == untuned(data, system, task).recipe


@pytest.mark.parametrize(("task", "best"), [("ranking", 3), ("rating", 1)])
def test_tuning_takes_the_best_trial_that_ran(study_of, task, best):
    data = study_of({"study.trials": 4})
    tried, ((_, holdout, _),) = trials(data, "tuserknn", task), data.folds("tuning")
    columns = [f"{name}_at_{n}" for name in ("precision", "recall", "ndcg") for n in (10, 20, 30)]

    def result(cell):
        sums = dict.fromkeys([*columns, "absolute_error", "squared_error"], tried.index(cell))
        per_user = holdout.users.reset_index().assign(ranked=1, rated=1, **sums)
        return Result(per_user) if tried.index(cell) else Result(reason="diverged")

    assert Tuned(data, result)("tuserknn", task) == replace(tried[best], phase="test")


def test_cells_that_share_a_fit_score_as_if_fitted_alone(study_of):
    data = study_of(SMALL)
    base, ((train, holdout, _),) = untuned(data, "dlda", "ranking"), data.folds("test")
    cells = [base.changed({"ranking": "walk"}), base, base.changed({"ranker.taste": False})]
    cells.append(
        replace(base.changed({"neighbours": 3, "predict_from": "items", "baseline": "mean"}), task="rating")
    )
    assert len({cell.fit for cell in cells}) == 1 and base.changed({"decay": False}).fit != base.fit
    for cell, result in zip(cells, run_cells(data, cells, 1), strict=True):
        model = model_class("dlda")(**cell.recipe).fit(train, threads=1)
        alone = user_metrics(
            holdout, holdout.answers_of(model, cell.task == "ranking", cell.task == "rating")
        )
        assert point_metrics(result.per_user).items() >= point_metrics(alone).items()


def test_a_cell_is_asked_for_the_next_item_as_a_run_would_ask(study_of):
    data = study_of()
    (result,) = run_cells(data, [untuned(data, "sequential_rules", "ranking")], 1)
    system = System("", "sequential_rules", {}, data.feedback)
    cuts = rolling_cuts(data.log, 1, data.settings.evaluation.window)
    in_a_run = backtest(system, data.log, cuts, seed=0, threads=1, max_users=None).query("group != 'new'")
    assert result.per_user["next/ndcg_at_10"].any()
    assert result.per_user["next/ndcg_at_10"].tolist() == in_a_run["next/ndcg_at_10"].tolist()


def test_verdicts():
    noise = np.random.default_rng(0).random((2, 200))
    errors = {"good": noise[0], "bad": noise[0] + 0.01, "alike": noise[0][::-1], "few": noise[1][:9]}
    errors["few and bad"] = errors["few"] + 1

    def result(cell):
        if cell.kind == "absent":
            return Result(reason="no file")
        error = errors[cell.kind]
        sums = {"user": range(len(error)), "rated": 1, "absolute_error": error, "squared_error": error**2}
        return Result(pd.DataFrame(sums), {"train_seconds": {"good": 1, "bad": 2}.get(cell.kind, 1.1)})

    def verdict(metric, *kinds):
        return Findings(result).judged(
            Claim("", metric, *(Point(k, Cell(k, k, "{}", "rating")) for k in kinds))
        )[2]

    for metric in ("rmse", "train_seconds"):
        assert verdict(metric, "good", "bad") == HOLDS
        assert verdict(metric, "bad", "good") == FAILS
        assert verdict(metric, "good", "alike") == CLOSE
        assert verdict(metric, "good", "absent") == NOT_RUN
    assert verdict("rmse", "few", "few and bad") == CLOSE


def test_activity_finds_the_planted_sessions(study_of, planted):
    report = conduct(study_of({"study.kind": "activity", "study.deltas": "2"}))
    sessions = figure(report, "Sessions per user against δ", "dynamic", "mean_sessions").loc["2"]
    assert sessions["value"] == pytest.approx((planted.session.max() + 1) / len(planted.log.users))
    figures = report.tables["figures"]
    assert figures.loc[figures["metric"] == "users", "value"].sum() == len(planted.log.users)
    assert (
        len(set(re.findall('<img alt="(.*?)"', report.html))) == 3
        and report.tables["timeline"]["session"].nunique() == 4
    )


def test_compare_measures_every_system_against_the_best(study_of, side):
    report = conduct(study_of(SMALL | {"study.kind": "compare"}, side=side))
    figures = report.tables["figures"]
    assert set(figures["series"]) == {system.label for system in SYSTEMS.values()}
    assert report.tables["not-run"].empty and not report.warnings
    for metric, sign in (("ndcg_at_10", 1), ("next/ndcg_at_10", 1), ("rmse", -1)):
        rows = figures[figures["metric"] == metric].set_index("series")
        best = (sign * rows["value"]).idxmax()
        others = rows.drop(best)
        assert (others["against"] == best).all()
        np.testing.assert_allclose(others["gain"], sign * (others["value"] - rows.loc[best, "value"]))


def test_the_dlda_study_narrows_to_users_with_more_sessions(study_of):
    report = conduct(study_of(SMALL | {"study.kind": "dlda"}))
    curve = figure(report, "D-LDA against E-LDA, ranking by cosine", "D-LDA (paper), cosine", "f_at_10")
    assert curve["users"].is_monotonic_decreasing and curve["users"].nunique() > 2
    assert figure(report, "Ratings against neighbours", "D-LDA (paper)", "mae")["value"].nunique() == 2
    assert NOT_RUN not in set(report.tables["claims"]["verdict"])


def test_the_temporalmf_study_parts_users_by_their_ratings(study_of):
    systems = {"study.systems": "temporalmf,temporalmf-paper,pmf,socialmf"}
    data = study_of(SMALL | systems | {"study.kind": "temporalmf"})
    report, history = conduct(data), data.folds("test")[0].holdout.users["history"]
    users = figure(report, "RMSE by users' rating count", "PMF", "rmse")["users"]
    assert users.to_dict() == {"1-9": (history < 10).sum(), "10-99": (history >= 10).sum()}
    assert "--trust" in report.tables["not-run"].set_index("system").loc["SocialMF", "reason"]
    assert figure(report, "Time", "PMF", "sweep_milliseconds")["value"].item() > 0


def test_a_log_without_ratings_runs_what_it_can(study_of, planted):
    changes = SMALL | {"study.kind": "ablation", "study.split": "random"}
    report = conduct(study_of(changes, replace(planted.log, rating=None)))
    not_run, figures = report.tables["not-run"], report.tables["figures"]
    assert set(not_run["reason"]) == {"the log has no ratings"} and "TemporalMF" in set(not_run["system"])
    assert set(figures["metric"]) == {"ndcg_at_10", "f_at_10", "novelty", "diversity", "coverage"}
    assert "lets the future leak in" in report.html and figures["split"].str.contains("leak").all()


def test_a_partly_rated_log_is_scored_on_its_rated_pairs(study_of, planted):
    log, changes = planted.log, SMALL | {"study.systems": "biases"}
    early, odd = np.arange(len(log)) < 500, np.arange(len(log)) % 2 == 1
    report = conduct(study_of(changes, replace(log, rating=np.where(odd, log.rating, np.nan))))
    assert 0 < figure(report, "Ratings", "Biases", "rmse")["value"].item() < 2
    report = conduct(study_of(changes, replace(log, rating=np.where(early, log.rating, np.nan))))
    assert "a fold has no ratings" in report.tables["not-run"].set_index("system").loc["Biases", "reason"]
