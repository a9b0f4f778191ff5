import base64
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.reading import read_source


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    """Reads a source, or a file's content."""

    def read(source, **settings):
        is_content = isinstance(source, bytes) or (isinstance(source, str) and "\n" in source)
        return read_source(write(source) if is_content else source, DataSettings.parse(settings))

    return read


@pytest.fixture
def web(tmp_path, monkeypatch):
    """Serves tmp_path on loopback. Paths under /private need the login ann:p@ss/w0rd."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            login = "Basic " + base64.b64encode(b"ann:p@ss/w0rd").decode()
            if self.path.startswith("/private") and self.headers["Authorization"] != login:
                self.send_error(401)
            else:
                super().do_GET()

        def log_message(self, *args):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        yield SimpleNamespace(host=host, url=f"http://{host}", requests=requests)
        server.shutdown()
