"""Runs a server, and ends all its processes once standard input closes.

The parent holds the other end of that pipe, so even a parent that is killed leaves nothing running.
"""

import contextlib
import os
import subprocess
import sys
import threading

import psutil

_GRACE_SECONDS = 8


def main(command: list[str]) -> int:
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    released = threading.Event()

    def wait_for_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        released.set()

    threading.Thread(target=wait_for_parent, daemon=True).start()
    # Remembered as they appear, because a process whose parent has died is no longer in the tree.
    family: set[psutil.Process] = set()
    while True:
        done = released.wait(1) or server.poll() is not None
        family = {process for process in family if process.is_running()}
        family |= set(psutil.Process().children(recursive=True))
        if done:
            break
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                stop(process)
        family = set(psutil.wait_procs(family, timeout=_GRACE_SECONDS)[1])
    return server.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
