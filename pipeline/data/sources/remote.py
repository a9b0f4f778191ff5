"""Files at an address, copied to this machine through fsspec."""

import base64
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pipeline.data.secrets import guarded, redact, unclear_login
from pipeline.data.sources.files import data_files
from pipeline.data.sources.limits import Limits
from pipeline.data.sources.table import Job
from pipeline.errors import InputError

_CURE = "Check the address, and the credentials for it."


def copies(address: str, job: Job) -> Iterator[tuple[str, Path]]:
    """Each file's name and a copy of it, which lasts until the next is asked for."""
    with tempfile.TemporaryDirectory() as scratch:
        for file in _listed(address, job):
            download(file, Path(scratch, "copy"), job.limits, _CURE, delay=2)
            yield redact(file), Path(scratch, "copy")


def download(address: str, target: Path, limits: Limits, cure: str, delay: float = 0) -> None:
    """Shows a progress bar after `delay` seconds."""
    from fsspec.callbacks import Callback
    from tqdm import tqdm

    name = redact(address)
    leaf = name.partition("?")[0].rpartition("/")[2]
    with (
        guarded(address, cure),
        tqdm(desc=leaf, unit="B", unit_scale=True, delay=delay, mininterval=1) as bar,
    ):

        def progress(size: int | None, done: int, **_: Any) -> None:
            limits.check_size(name, max(size or 0, done))
            bar.total = size
            bar.update(done - bar.n)

        system, path = _system(address)
        system.get_file(path, str(target), callback=Callback(hooks={"progress": progress}))


def _is_web(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def _system(address: str) -> tuple[Any, str]:
    import fsspec

    if not _is_web(address):
        system, path = fsspec.core.url_to_fs(address, skip_instance_cache=True)
        return system, path
    import aiohttp

    parts = urlsplit(address)
    login, _, host = parts.netloc.rpartition("@")
    if "@" in address.partition(parts.netloc)[2] and not re.fullmatch(
        r"(\[.*\]|[^:@]+)(:\d+)?", parts.netloc
    ):
        raise unclear_login(address)
    headers = {}
    if login:
        pair = unquote(login if ":" in login else f"{login}:")
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    # The default would end any download after five minutes.
    client = {"timeout": aiohttp.ClientTimeout(sock_connect=30, sock_read=120), "trust_env": True}
    # A signed address must be sent exactly as it is.
    system = fsspec.filesystem("http", client_kwargs=client, headers=headers, encoded="%" in parts.query)
    return system, parts._replace(netloc=host).geturl()


def _listed(address: str, job: Job) -> list[str]:
    if _is_web(address):
        return [address]
    with guarded(address, _CURE):
        system, path = _system(address)
        if system.isfile(path):
            return [address]
        is_glob = any(mark in path for mark in "*?[")
        root = (
            path[: min(path.find(mark) for mark in "*?[" if mark in path)].rpartition("/")[0]
            if is_glob
            else path
        )
        if is_glob:
            found = [
                name for name, about in system.glob(path, detail=True).items() if about["type"] == "file"
            ]
        else:
            system.info(path)  # Says why, if the folder cannot be listed.
            found = system.find(path)
    root = root.rstrip("/") + "/"
    names = data_files([name.removeprefix(root) for name in found if not name.endswith("/")], job)
    if not names:
        raise InputError(f"There are no data files at {redact(address)}. {_CURE}")
    return [system.unstrip_protocol(root + name) for name in names]
