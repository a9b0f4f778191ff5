"""Who opened an MLflow run, so that the runs of a killed process can be told from live ones."""

import socket
import time

import psutil

# Of an owner elsewhere nothing can be seen but the age of its run.
_ABANDONED_AFTER_MS = 24 * 3600 * 1000


def this_process() -> str:
    process = psutil.Process()
    return f"process {socket.gethostname()} {process.pid} {process.create_time():.0f}"


def is_dead(owner: str, started_ms: int) -> bool:
    match owner.split():
        case ["process", host, pid, born] if host == socket.gethostname():
            try:
                process = psutil.Process(int(pid))
                return process.status() == psutil.STATUS_ZOMBIE or abs(process.create_time() - int(born)) > 2
            except psutil.NoSuchProcess:
                return True
    return time.time() * 1000 - started_ms > _ABANDONED_AFTER_MS
