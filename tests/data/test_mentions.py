import json
import shlex

import pandas as pd
import pytest

from pipeline.data.facts import show_row
from pipeline.data.forgotten import Forgotten
from pipeline.data.mentions import rows_of, without_unparsed
from pipeline.migrations.mentions import without_in_page, without_in_text
from pipeline.reports.page import page, paragraph, table


@pytest.mark.parametrize("user", ["7", "o'neil <&> é", "both ' and \" \\", "f00d" * 16, "x" * 300])
def test_a_forgotten_user_leaves_earlier_releases_messages_and_pages_and_all_else_stays(user):
    forgotten = Forgotten().adding([user])
    rows = [{"user": user[:200], "item": "a"}, {"user": "77", "item": user[:200], "quantity": "7"}]
    theirs = [
        f"The user {user[:60]!r} has half of the events.",
        show_row(rows[0]),
        f'{[user[:200], "zed"]!r} breaks {{"column": "user"}}.' if user.isalnum() else show_row(rows[0]),
        shlex.join(["temporec", "recommend", "--user", user]),
        f"For user {user}, from shop-dlda version 1:\n   1. a",
    ]
    others = ["Passed 7 checks.", f"The user '77' has 9 events on the item {user[:60]!r}.", show_row(rows[1])]
    assert without_in_text("\n".join([*theirs, *others]), forgotten) == "\n".join(others)
    logged = [json.dumps({"lineno": 7, "error": [{"value": text}]}) for text in (*theirs, *others)]
    assert without_in_text("\n".join(logged), forgotten) == "\n".join(logged[len(theirs) :])

    def report(lines, rows):
        counts = table(pd.DataFrame({"rows": [7]}))
        return page("T", [paragraph("\n".join(lines)), table(pd.DataFrame(rows)), counts])

    left = without_in_page(report([theirs[0], others[0]], rows), forgotten)
    assert left.replace("\n", "") == report(others[:1], rows[1:]).replace("\n", "")


def test_a_row_is_theirs_under_any_spelling_of_its_user_and_by_no_other_cell():
    long, alike = "x" * 70 + "1", "x" * 70 + "2"
    rows = pd.DataFrame({"user": [" 17850.0", "178500", long, alike], "item": "17850"})
    forgotten = Forgotten().adding(["17850", long])
    assert rows_of(rows, forgotten).tolist() == [True, False, True, False]
    assert not forgotten.hashes & Forgotten().adding(["17850"]).hashes


def test_an_unparsed_row_that_may_be_theirs_keeps_only_its_place():
    rows = pd.DataFrame({"row": [2, 3], "item": ["17850.0", "1785"], "text": ["a,17850.0,b", "a,1785,b"]})
    forgotten = Forgotten().adding(["17850"])
    assert without_unparsed(rows, forgotten).to_numpy().tolist() == [[2, "", ""], [3, "1785", "a,1785,b"]]
    line = show_row({"row": "2", "file": "log.csv", "reason": "bad", "text": "a,17850.0,b"})
    assert without_in_text(line, forgotten) == ""
