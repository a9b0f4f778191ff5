"""The compose file's object store, and how its image is built."""

import os
import signal
import socket
import tempfile
from pathlib import Path

import httpx
import psutil
import pytest
import s3fs

from tests.deployment.cluster import compose_services
from tests.services import LOOPBACK, free_ports, program, serving

pytestmark = pytest.mark.services


def test_the_demo_data_can_be_added_to_the_image_without_a_flag(tmp_path, monkeypatch):
    assert compose_services(tmp_path)["init"]["build"]["args"] == {"EXTRAS": "cluster"}
    monkeypatch.setenv("TEMPOREC_EXTRAS", "cluster,demo")
    (tmp_path / ".env").unlink()
    assert compose_services(tmp_path)["init"]["build"]["args"] == {"EXTRAS": "cluster,demo"}


def test_only_the_s3_interface_is_offered_and_it_asks_for_the_key(tmp_path):
    compose = compose_services(tmp_path)
    store, relay = compose["seaweedfs"], compose["s3"]
    assert store["network_mode"] == "none"

    parts = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    port, *ports = free_ports(len(parts) + 1)
    endpoint, keys = f"http://{LOOPBACK}:{port}", store["environment"]
    files = s3fs.S3FileSystem(
        key=keys["AWS_ACCESS_KEY_ID"], secret=keys["AWS_SECRET_ACCESS_KEY"], endpoint_url=endpoint
    )
    # A socket's path must be short, so the folder is not the test's.
    with tempfile.TemporaryDirectory() as data:

        def local(service):
            words = (word.replace("/data", data) for word in service["command"])
            words = (word.replace(":8333", f":{port},bind={LOOPBACK}") for word in words)
            return [program(service["entrypoint"][0]), *words]

        weed = [*local(store), *(f"{part}={number}" for part, number in zip(parts, ports, strict=True))]
        with (
            serving(weed, data, Path(data, "s3.sock").stat, signal.SIGKILL, env=os.environ | keys),
            serving(local(relay), tmp_path, lambda: socket.create_connection((LOOPBACK, port)).close()),
        ):
            files.mkdir("temporec")
            files.pipe("temporec/file", content := os.urandom(3_000_000))
            assert files.cat("temporec/file") == content
            assert httpx.get(f"{endpoint}/temporec/file", trust_env=False).status_code == 403
            assert httpx.get(f"{endpoint}/healthz", trust_env=False).status_code == 200
            (server,) = (child for child in psutil.Process().children() if f"-dir={data}" in child.cmdline())
            listening = {each.laddr.ip for each in server.net_connections() if each.status == "LISTEN"}
            assert listening == {LOOPBACK}
