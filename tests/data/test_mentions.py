import json
import shlex

import pandas as pd
import pytest

from pipeline.data.facts import show_row
from pipeline.data.forgotten import Forgotten
from pipeline.data.mentions import rows_of, without_in_page, without_in_text
from pipeline.reports.page import page, paragraph, table


@pytest.mark.parametrize("user", ["7", "o'neil <&> é", "both ' and \" \\", "f00d" * 16, "x" * 300])
def test_a_forgotten_user_leaves_messages_logs_and_pages_and_all_else_stays(user):
    forgotten = Forgotten().adding([user])
    rows = [{"user": user[:200], "item": "a"}, {"user": "77", "item": "b"}]
    theirs = [
        f"The shop's user {user[:60]!r} has half of the events.",
        show_row(rows[0]),
        shlex.join(["temporec", "recommend", "--user", user]),
        f"For user {user}, from shop-dlda version 1:\n   1. a",
    ]
    others = ["Passed 7 checks.", show_row(rows[1])]
    assert without_in_text("\n".join([*theirs, *others]), forgotten) == "\n".join(others)
    logged = [json.dumps({"lineno": 7, "error": [{"value": text}]}) for text in (*theirs, *others)]
    assert without_in_text("\n".join(logged), forgotten) == "\n".join(logged[len(theirs) :])

    def report(lines, rows):
        counts = table(pd.DataFrame({"rows": [7]}))
        return page("T", [paragraph("\n".join(lines)), table(pd.DataFrame(rows)), counts])

    left = without_in_page(report([theirs[0], others[0]], rows), forgotten)
    assert left.replace("\n", "") == report(others[:1], rows[1:]).replace("\n", "")


def test_a_row_is_theirs_under_any_spelling_and_when_it_could_not_be_parsed():
    rows = pd.DataFrame({"user": [" 17850.0", "", "", "178500"], "text": ["", "a,17850.0,b", "a,1785,b", ""]})
    forgotten = Forgotten().adding(["17850"])
    assert rows_of(rows, forgotten).tolist() == [True, True, False, False]
    assert without_in_text(show_row({"text": "a,17850.0,b"}), forgotten) == ""
    assert not forgotten.hashes & Forgotten().adding(["17850"]).hashes
