"""A source that is down is worth another try. One that was asked for wrongly is not."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pipeline.errors import InputError, UnreachableError


@pytest.fixture
def closed():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unanswered.getsockname()[1]}"


@pytest.fixture
def answering():
    """A server that gives every request the status in its `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(server.status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def s3(monkeypatch, closed):
    import s3fs

    variables = {
        "AWS_ENDPOINT_URL": f"http://{closed}",
        "AWS_ACCESS_KEY_ID": "ann",
        "AWS_SECRET_ACCESS_KEY": "key",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)


@pytest.mark.parametrize(
    "source",
    ["postgresql://ann@{closed}/shop", "http://{closed}/a.csv", "s3://shop/a.csv", "s3://shop/day=*/*.csv"],
)
def test_no_answer_is_an_outage(read, closed, source):
    with pytest.raises(UnreachableError, match="Cannot reach"):
        read(source.format(closed=closed))


def test_a_public_set_whose_mirror_is_down(read, closed):
    with pytest.raises(UnreachableError, match=closed):
        read("movielens:1m", mirror=f"http://{closed}")


@pytest.mark.parametrize("source", ["{url}/a.csv", "s3://shop/a.csv"])
@pytest.mark.parametrize(
    ("status", "kind"),
    [(503, UnreachableError), (429, UnreachableError), (403, InputError), (404, InputError)],
)
def test_a_servers_status_decides(read, answering, monkeypatch, source, status, kind):
    answering.status, url = status, f"http://127.0.0.1:{answering.server_port}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    with pytest.raises(kind):
        read(source.format(url=url))
