"""Real servers for the tests marked `services`, each on free loopback ports and gone afterwards.

PostgreSQL and Redis come from the system. They, and SeaweedFS for S3, can also be installed with:

    micromamba create -y -p .services -c conda-forge postgresql redis-server seaweedfs

PgBouncer is not on conda-forge. Install the system's package `pgbouncer`.
"""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

LOOPBACK = "127.0.0.1"
BROWSER_PATIENCE_MS = 120_000
# PostgreSQL and PgBouncer refuse to run as root.
ACCOUNT = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


def program(name):
    folders = [
        Path(__file__).parents[1] / ".services/bin",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin")),
        Path("/usr/sbin"),
    ]
    found = shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), *map(str, folders)]))
    if not found:
        pytest.fail(f"{name} is not installed. {__doc__}", pytrace=False)
    return found


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


@contextmanager
def serving(command, folder, probe, stop=signal.SIGTERM, **options):
    """Runs a server for the length of the block, which starts once `probe` stops raising."""
    log = Path(folder, "server.log")
    with log.open("wb") as output:
        server = subprocess.Popen(
            list(map(str, command)), cwd=folder, stdout=output, stderr=subprocess.STDOUT, **options
        )
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                probe()
                break
            except Exception as error:
                if server.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"{command[0]} did not start: {error}\n{log.read_text()[-3000:]}")
                time.sleep(0.2)
        yield
    finally:
        server.send_signal(stop)
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


@contextmanager
def postgres():
    """postgresql://temporec:PASSWORD@127.0.0.1:PORT/postgres, a superuser who may create databases."""
    import psycopg

    (port,), password = free_ports(1), secrets.token_hex(12)
    url = f"postgresql://temporec:{password}@{LOOPBACK}:{port}/postgres"
    initdb = Path(program("initdb")).resolve()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(password)
        if ACCOUNT:
            for path in (folder, Path(folder, "password")):
                shutil.chown(path, "nobody")
        create = "-D data -U temporec --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run([initdb, *create.split()], cwd=folder, check=True, capture_output=True, **ACCOUNT)
        command = [initdb.with_name("postgres"), "-D", "data", "-h", LOOPBACK, "-p", port, "-k", folder, "-F"]
        with serving(command, folder, lambda: psycopg.connect(url).close(), signal.SIGINT, **ACCOUNT):
            yield url


@contextmanager
def pgbouncer(database_url):
    """The address of that database behind PgBouncer in transaction mode. All clients share one session."""
    import psycopg

    (port,), server = free_ports(1), urlsplit(database_url)
    url = database_url.replace(f":{server.port}/", f":{port}/")
    settings = [
        "[databases]",
        f"* = host={server.hostname} port={server.port}",
        "[pgbouncer]",
        f"listen_addr = {LOOPBACK}",
        f"listen_port = {port}",
        "unix_socket_dir =",
        "auth_type = scram-sha-256",
        "auth_file = users.txt",
        "pool_mode = transaction",
        "default_pool_size = 1",
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pgbouncer.ini").write_text("\n".join(settings) + "\n")
        Path(folder, "users.txt").write_text(f'"{server.username}" "{server.password}"\n')
        if ACCOUNT:
            for path in (folder, *Path(folder).iterdir()):
                shutil.chown(path, "nobody")
        command = [program("pgbouncer"), "pgbouncer.ini"]
        with serving(command, folder, lambda: psycopg.connect(url).close(), signal.SIGKILL, **ACCOUNT):
            yield url


@contextmanager
def redis():
    (port,), password = free_ports(1), secrets.token_hex(12)
    command = [program("redis-server"), "--bind", LOOPBACK, "--port", port, "--save", ""]

    def probe():
        socket.create_connection((LOOPBACK, port)).close()

    with (
        tempfile.TemporaryDirectory() as folder,
        serving([*command, "--requirepass", password], folder, probe),
    ):
        yield f"redis://:{password}@{LOOPBACK}:{port}/0"


@contextmanager
def s3():
    """An S3 server with an empty bucket "temporec". The AWS_* variables point at it."""
    import s3fs

    parts = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    endpoint, key = f"http://{LOOPBACK}:{ports['-s3.port']}", secrets.token_hex(16)
    identity = {
        "name": "temporec",
        "credentials": [{"accessKey": "temporec", "secretKey": key}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    command = [
        *(program("weed"), "server", "-s3", "-dir=.", "-s3.config=s3.json", "-s3.port.iceberg=0"),
        *(f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", f"-s3.ip.bind={LOOPBACK}", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=256", "-volume.max=32", "-master.peers=none"),
        *(f"{flag}={port}" for flag, port in ports.items()),
    ]

    def probe():
        socket.create_connection((LOOPBACK, ports["-s3.port"])).close()
        store = s3fs.S3FileSystem(skip_instance_cache=True)
        if not store.exists("temporec"):
            store.mkdir("temporec")
        store.pipe("temporec/ready", b"ready")
        store.rm("temporec/ready")

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        variables = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "temporec",
            "AWS_SECRET_ACCESS_KEY": key,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": LOOPBACK,
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        with serving(command, folder, probe, signal.SIGKILL):
            yield endpoint


@pytest.fixture(scope="session")
def postgres_url():
    with postgres() as address:
        yield address


@pytest.fixture(scope="session")
def pgbouncer_url(postgres_url):
    with pgbouncer(postgres_url) as address:
        yield address


@pytest.fixture(scope="session")
def redis_url():
    with redis() as address:
        yield address


@pytest.fixture(scope="session")
def s3_endpoint():
    with s3() as address:
        yield address


@pytest.fixture
def page():
    """A page in Chromium."""
    from playwright.sync_api import expect, sync_playwright

    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        context = browser.new_context(viewport={"width": 1280, "height": 900}, locale="en-US")
        context.set_default_timeout(BROWSER_PATIENCE_MS)
        expect.set_options(timeout=BROWSER_PATIENCE_MS)
        yield context.new_page()
        browser.close()


@pytest.fixture
def site(tmp_path):
    """Serves the files of a folder on loopback, and gives that folder and its origin."""
    (folder := tmp_path / "site").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as files:
        threading.Thread(target=files.serve_forever).start()
        yield folder, f"http://127.0.0.1:{files.server_port}"
        files.shutdown()
