"""The command in processes that can be killed, forked from one that has imported the libraries."""

import multiprocessing
import os
from contextlib import contextmanager
from types import SimpleNamespace

from pipeline.orchestration.preloaded import SLOW_IMPORTS

# Airflow is not among them, as a run chooses its settings before it is imported.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pipeline.tracking", *SLOW_IMPORTS])


@contextmanager
def forked(folder, *arguments):
    """As `started`, less the seconds of imports."""
    ours, theirs = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_run, args=(theirs, folder, arguments, dict(os.environ)))
    process.start()
    theirs.close()
    with ours, open(ours.fileno(), closefd=False) as output:
        try:
            yield SimpleNamespace(stdout=output)
        finally:
            process.kill()
            process.join()


def _run(output, folder, arguments, variables):
    from pipeline.cli.main import main

    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
    main(arguments)
