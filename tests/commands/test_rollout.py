"""A new recipe's way from the gate to all users, through the DAGs."""

from pipeline.tracking.registry import Registered
from tests.commanding import QUICK_TOML, ratings
from tests.experimenting import OFTEN, RARELY, log_traffic

DLDA = Registered("default", "dlda")
ROLLOUT = """
[experiment]
rollout = true
share = 0.5
min_days = 0

[[notify]]
class = "tests.commands.notifier.FileNotifier"
path = "news.txt"
text = "{{ message }}"
"""


def test_a_new_recipe_is_renewed_beside_the_champion_until_it_wins(trained, project):
    (project / "temporec.toml").write_text(QUICK_TOML + ROLLOUT)
    ratings(0.95).to_csv(project / "between.csv", index=False)
    assert "project file" in trained("run", "--set", "experiment.rollout=false").err
    snapshots = {DLDA.champion().origin.snapshot}
    # On this log these settings change no answer, so the recipe is sure to pass the gate.
    changes = ["--set", "dlda.neighbours=400", "--set", "target_events=all"]
    for arguments in (["between.csv", *changes], ["newer.csv"]):
        assert "it is now the challenger" in trained("run", "--data", *arguments).ok().out
        champion, challenger = (
            DLDA.find(str(DLDA.entry().aliases[arm])) for arm in ("champion", "challenger")
        )
        assert [each.origin.conditions.feedback.target_events for each in (champion, challenger)] == [
            (),
            ("all",),
        ]
        assert champion.origin.snapshot == challenger.origin.snapshot not in snapshots
        assert [each.recipe["neighbours"] for each in (champion, challenger)] == [300, 400]
        assert DLDA.find("latest") == challenger
        snapshots.add(champion.origin.snapshot)
    assert trained("experiment", "status", "--json").json()["experiment"].startswith("1-")

    log_traffic(RARELY, OFTEN, "default")
    assert "The challenger wins." in trained("experiment", "monitor").ok().out
    assert DLDA.entry().aliases == {"champion": challenger.number}
    assert "won and was promoted" in (project / "news.txt").read_text()
