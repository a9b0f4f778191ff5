"""What Airflow's trigger form refuses before a run starts, and in which words."""

import json
import subprocess
import sys
from pathlib import Path

import pipeline.orchestration
from pipeline.config.study import STUDIES
from pipeline.orchestration.environment import airflow_environment

# In a process of its own, as importing Airflow sets up its home and logging.
JUDGE = """
import json, sys
from pipeline.config.settings import Settings
from pipeline.orchestration.form import _param, faults_in
from pipeline.orchestration.trigger_check import _refusal

refusals = [_refusal(json.dumps({"conf": conf}).encode()) for conf in json.load(sys.stdin)]
studies = _param("study.kind", dict(Settings.fields())["study.kind"]).description
print(json.dumps([refusals, faults_in({"data": "on-a-worker.csv"}), studies]))
"""
REFUSED = [
    ({"dlda.topcs": 8}, "Unknown setting 'dlda.topcs'. Did you mean 'dlda.topics'?"),
    ({"schedule": "0 3 * * *"}, "Only the project file can set 'schedule'."),
    (
        {"dlda.topics": 3200},
        "'dlda.topics' must be a whole number that is at least 2 and at most 2,000.",
    ),
    ({"evaluation.window": "5%"}, "'evaluation.window' must be a number that is over 0 and at most 0.5."),
    ({"preset": "best"}, "'preset' must be default or paper."),
    ({"dlda.decay": "maybe"}, "'dlda.decay' must be true or false."),
    ({"name": "no spaces"}, "Letters, digits"),
    ({"where": "price <"}, "'where' is not a valid SQL condition."),
    ({"rules.where": "brand = 'Acme"}, "'rules.where' is not a valid SQL condition."),
    ({"data": "absent.csv"}, "absent.csv. Check the setting 'data'."),
    ({"data": "log.csv", "where": "contry = 'DK'"}, "contry"),
    ({"data": "log.csv", "columns.user": "customer"}, "customer"),
    ({"data": "postgresql://me:hunter2xyz@127.0.0.1/db"}, "holds a password"),
]
ACCEPTED = [
    {"data": "log.csv", "items": "*.csv", "user_attributes": "none"},
    {"data": "log.csv", "where": "Country = 'DK'", "columns.user": "1", "columns.title": "in the catalogue"},
    {"data": "demo", "rules.max_per.brand": 2, "rules.where": "none", "dlda.topics": "12", "seed": None},
    {"data": "events:posted", "history": "${TEMPOREC_SECRET_LOG}", "items": "s3://bucket/items.csv"},
    {"where": "\"unit price\" > 0 AND type IN ('a', 'b');", "rules.where": "country = user.country -- why"},
]


def test_the_form_refuses_wrong_settings_in_plain_words_and_describes_each_study(tmp_path):
    (tmp_path / "log.csv").write_text("user,item,timestamp,country\n7,a,2024-01-01,DK\n")
    plugins = Path(pipeline.orchestration.__file__).with_name("plugins")
    judged = subprocess.run(
        [sys.executable, "-c", JUDGE],
        input=json.dumps([conf for conf, _ in REFUSED] + ACCEPTED),
        env=airflow_environment(tmp_path, {"core.plugins_folder": plugins}),
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    refusals, without_the_files, studies = json.loads(judged.stdout.splitlines()[-1])
    for (_, words), refusal in zip(REFUSED, refusals, strict=False):
        assert words in refusal and "hunter2xyz" not in refusal
    assert refusals[len(REFUSED) :] == [""] * len(ACCEPTED) and without_the_files == []
    assert all(f"The {kind} study " in studies for kind in STUDIES)
