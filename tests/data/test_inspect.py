import pytest

from pipeline.cli.main import main

MESSY = "Kunde;Movie ID;Stars;Date\n007;=1+1;4,5;13.01.2024 09:15\n;b;3;14.01.2024\n7;b;x;15.01.2024\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_inspect_shows_the_reading_and_exits_0_though_validation_would_fail(write, tmp_path, capsys):
    write(MESSY)
    assert main(["inspect", "log.csv", "--set", "columns.user=Kunde", "--output", "clean.csv"]) == 0
    shown = capsys.readouterr().out
    for part in (
        "item = 'Movie ID'",
        "3 read = 1 kept + 0 repeats + 2 set aside",
        "row 4",
        "would stop a run",
    ):
        assert part in shown
    assert (
        tmp_path / "clean.csv"
    ).read_text() == "user,item,rating,timestamp\n007,'=1+1,4.5,2024-01-13T09:15:00Z\n"
    assert len((tmp_path / "clean.rejects.csv").read_text().splitlines()) == 3


def test_inspect_exits_2_for_what_is_no_log(write, capsys):
    write(MESSY)
    assert main(["inspect", "log.csv"]) == 2
    assert "columns.user" in capsys.readouterr().err


def test_inspect_never_overwrites_its_source(write):
    path = write(MESSY)
    assert main(["inspect", "log.csv", "--set", "columns.user=Kunde", "--output", "./log.csv"]) == 2
    assert path.read_text() == MESSY
