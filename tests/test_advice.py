import re
from pathlib import Path

import pytest

from pipeline.config.advice import as_settings


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("Name it with --set columns.user=NAME.", "Name it with columns.user=NAME."),
        (
            "Choose another --name, or --accept-data-change.",
            "Choose another `name`, or accept_data_change=true.",
        ),
        ("Leave out --paper-filter.", "Leave out `study.paper_filter`."),
        ("No column a--name or --names.", "No column a--name or --names."),
    ],
)
def test_options_become_settings(message, reworded):
    assert as_settings(message) == reworded


def test_no_check_leaves_an_option_in_its_advice():
    texts = [path.read_text() for path in (Path(__file__).parents[1] / "expectations").glob("*.json")]
    assert "--set" in "".join(texts) and not re.findall(r"--\w+", as_settings("".join(texts)))
