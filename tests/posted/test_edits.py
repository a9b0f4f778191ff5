from contextlib import closing

from pipeline.config.edits import Edit
from pipeline.data.clock import now
from pipeline.data.posted.edits import EditStore


def test_edits_expire_or_are_undone_once_and_stay_on_record(store):
    later = now() + 10**9
    expired, undone, kept = (
        Edit("a", "block", 0, "*", 5),
        Edit("b", "pin", 2, "", later),
        Edit("c'", "boost", 3, "home", later),
    )
    with closing(EditStore(store.name)) as edits, closing(EditStore("another")) as others:
        assert edits.in_force() == []
        ids = [edits.add(edit, "Desk") for edit in (expired, undone, kept, kept)]
        assert ids[2] == ids[3]
        others.undo(ids[2], "Stranger")
        for editor in ("First", "Second"):
            edits.undo(ids[0], editor)
            edits.undo(ids[1], editor)
        assert [each.edit for each in edits.in_force()] == [kept] and others.in_force() == []
        assert [(each.edit, each.undone_by) for each in edits.ended(5)] == [(undone, "First"), (expired, "")]
        assert [each.edit for each in edits.ended(5, "a")] == [expired]
