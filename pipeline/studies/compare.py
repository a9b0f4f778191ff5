"""Every system on every metric: the first paper's table 1 and figure 9, with the second's systems too."""

from pipeline.evaluation.holdout import LENGTHS
from pipeline.evaluation.jobs import NEXT_LISTS
from pipeline.studies.cells import Task
from pipeline.studies.design import Claim, Design, Experiment, Point
from pipeline.studies.folds import StudyData
from pipeline.studies.systems import SYSTEMS, Tuned, can

_TASKS: tuple[Task, ...] = ("ranking", "rating")
TUNED = [(system, task) for system in SYSTEMS for task in _TASKS if can(system, task)]

_KNN = ("titemknn", "tuserknn")
_FIRST_PAPER = (*_KNN, "timesvdpp", "elda")


def design(data: StudyData, tuned: Tuned) -> Design:
    ranking, rating = (
        {system: Point(SYSTEMS[system].label, tuned(system, task)) for system in SYSTEMS if can(system, task)}
        for task in _TASKS
    )
    rankers, raters = list(ranking.values()), list(rating.values())
    tuning = (
        f"Each system with settings to search had {data.settings.study.trials} trials on earlier data, "
        "and runs with the recipe that did best at this task. Gains are against the best system."
    )
    experiments = [
        Experiment(
            f"Lists of {n}",
            tuning if n == LENGTHS[0] else "",
            rankers,
            tuple(f"{name}_at_{n}" for name in ("precision", "recall", "f", "ndcg")),
            paired=(f"ndcg_at_{n}", f"f_at_{n}"),
            against_best=True,
        )
        for n in LENGTHS
    ]
    if data.settings.study.split == "time":
        experiments.append(_next_item(list(ranking), tuned))
    variety = (
        "For lists of 10. Novelty is in bits: each one halves a listed item's share of the users. "
        "Diversity is 1 less the mean cosine between two listed items. Coverage is the share of items listed."
    )
    timing = "On the last fold, summed over threads. TUserKNN and D-LDA seek neighbours at each request."
    experiments += [
        Experiment("Novelty and diversity", variety, rankers, ("novelty", "diversity", "coverage")),
        Experiment("Ratings", tuning, raters, ("mae", "rmse"), paired=("rmse", "mae"), against_best=True),
        Experiment("Training time for lists", timing, rankers, ("train_seconds",)),
        Experiment("Training time for ratings", "The same, without any ranker.", raters, ("train_seconds",)),
    ]

    claims = []
    for what, metric, points in (
        ("makes better lists", "f_at_10", ranking),
        ("rates better", "rmse", rating),
    ):
        pairs = [(ours, other) for ours in ("dlda-paper", "dlda") for other in _FIRST_PAPER]
        pairs += [(latent, knn) for latent in ("elda", "timesvdpp") for knn in _KNN]
        for better, worse in ((points[better], points[worse]) for better, worse in pairs):
            claims.append(Claim(f"{better.series} {what} than {worse.series}", metric, better, worse))
    return Design(experiments, claims)


def _next_item(systems: list[str], tuned: Tuned) -> Experiment:
    metric = NEXT_LISTS.metric
    note = (
        "Each user is tested at one random moment of the window, with the recipe that did best at this "
        "task. Every system knows the user's own events until then. D-LDA, TemporalMF and recent "
        "popularity follow everyone's."
    )
    points = [Point(SYSTEMS[system].label, tuned(system, "ranking", metric)) for system in systems]
    return Experiment("The next item", note, points, (metric,), paired=(metric,), against_best=True)
