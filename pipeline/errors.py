"""The errors that reach users without a traceback."""


class InputError(ValueError):
    """Bad input or settings. The message names the cause and the cure; commands exit 2."""


class FitError(RuntimeError):
    """Fitting ended in values that cannot be used."""


class RunError(RuntimeError):
    """Something other than the input went wrong, and the message says all that there is to say."""


class UnreachableError(RunError):
    """A database, bucket or URL does not answer now. A task tries again; commands exit 1."""


class NothingToDo(Exception):
    """A step is skipped, for the reason in the message."""
