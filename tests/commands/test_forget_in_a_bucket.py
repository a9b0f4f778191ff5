"""`forget` fails where a bucket keeps what it was told to delete."""

import uuid

import pytest
from s3fs import S3FileSystem

import pipeline
from pipeline.steps.forgotten import is_erasure_pending
from pipeline.store import Store

pytestmark = pytest.mark.services


def deny_deleting(patch):
    """Answer as Amazon S3 does, with status 200 and an error for each key. SeaweedFS has no such policy."""
    call = S3FileSystem._call_s3

    async def denying(files, method, *arguments, **request):
        if method != "delete_objects":
            return await call(files, method, *arguments, **request)
        return {"Errors": [key | {"Code": "AccessDenied"} for key in request["Delete"]["Objects"]]}

    patch.setattr(S3FileSystem, "_call_s3", denying)


def test_a_denied_deletion_fails_the_erasure_until_it_is_allowed(mlflow_home, s3_endpoint, monkeypatch):
    monkeypatch.setenv("TEMPOREC_STORE", f"s3://temporec/{uuid.uuid4().hex}")
    store, key = Store(), "work/shop/run/ids.json"
    store.write_text(key, '["leaver"]')
    store.write_text("reports/shop/run-rejects.csv", "user\nleaver\nstayer\n")

    with monkeypatch.context() as patch:
        deny_deleting(patch)
        erasure = pipeline.forget(["leaver"], "shop", yes=True)
    assert store.exists(key) and is_erasure_pending("shop")
    assert len(erasure.failed) == 1 and erasure.failed[0].startswith("Still there: 1 work file")
    assert erasure.removed == ["their rows and mentions in reports/shop/run-rejects.csv"]

    assert not pipeline.forget(["leaver"], "shop", yes=True).failed
    assert not store.exists(key) and not is_erasure_pending("shop")
