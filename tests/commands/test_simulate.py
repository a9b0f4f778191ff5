"""The command simulate."""

import re


def contents(home):
    """MLflow's own bookkeeping aside, which reading a copied home also rewrites."""
    own = ("mlflow.db", "registry.cache", "artifact-root.txt")
    files = (path for path in home.rglob("*") if path.is_file() and path.name not in own)
    return {path: path.stat().st_mtime_ns for path in files if path.suffix != ".lock"}


def test_it_runs_an_experiment_and_changes_nothing_real(trained, home, monkeypatch):
    trained("promote", "dlda", "latest").ok()
    versions, files = trained("models", "--json").json(), contents(home)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
        patch.setenv("TEMPOREC_STORE", str(home))
        patch.setenv("TEMPOREC_EVENT_STORE", "no address, so any use of it fails")
        out = trained("simulate", "--shoppers", 60).ok().out

    assert out.startswith("SIMULATION")
    assert "Experiment 1 on simulated-dlda" in out
    arms = re.findall(r"^(?:champion|challenger) +(\d+) +(\d+) +(\d+) +(\d+) +([\d,.]+)$", out, re.MULTILINE)
    users, lists, clicks, conversions, value = (
        sum(float(cell.replace(",", "")) for cell in column) for column in zip(*arms, strict=True)
    )
    assert lists > users == int(re.findall(r"^ +(\d+) +[-+?]", out, re.MULTILINE)[-1])
    assert clicks > conversions > 0
    assert value >= 20 * conversions

    assert contents(home) == files
    assert trained("models", "--json").json() == versions
    assert trained("experiment", "status", "--json").json()["arms"] == {}


def test_it_says_what_it_lacks(trained):
    trained("promote", "dlda", "latest").ok()
    for flags, cause in ((["--challenger", 9], "no version '9'"), (["--share", 1], "leaves the champion no")):
        refusal = trained("simulate", *flags)
        assert (refusal.code, refusal.out) == (2, "")
        assert cause in refusal.err
