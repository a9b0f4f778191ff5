"""What experiments ask of the log of served lists, in each database."""

from contextlib import closing

from pipeline.data.list_ids import new_list_id
from pipeline.online.served import Served, ServedLists


def test_lists_are_summed_up_by_user_and_arm(store):
    rows = [
        ("ann", 5, "1-a", "champion"),
        ("bob", 10, "1-a", "challenger"),
        ("ann", 20, "1-a", "champion"),
        ("ann", 30, "1-a", "champion"),
        ("cy", 40, "2-b", ""),
        ("", 50, "", "champion"),
        ("dee", 60, "", ""),
    ]
    with closing(ServedLists(store.name)) as log:
        assert log.exposures(0).empty and not log.has_any(["ann"], 0, 99)
        log.append(
            [Served(new_list_id(time), user, time, "", "dlda", "1", *arm, ["a"]) for user, time, *arm in rows]
        )
        assert log.exposures(10).to_numpy().tolist() == [
            ["bob", "dlda", "1-a", "challenger", 1, 10, 10],
            ["ann", "dlda", "1-a", "champion", 2, 20, 30],
            ["cy", "dlda", "2-b", "", 1, 40, 40],
        ]
        assert [log.has_any(["ann", "cy"], 6, stop) for stop in (20, 21)] == [False, True]
