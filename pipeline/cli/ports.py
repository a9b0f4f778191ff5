"""Finds a free port, or checks that one is free, before anything is started."""

import errno
import socket

from pipeline.errors import InputError


def require_free(port: int, option: str, host: str = "127.0.0.1") -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = "it is taken" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(
            f"Cannot listen on {host} port {port}: {cause}. Choose another with {option}."
        ) from None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
