"""The errors that reach users without a traceback."""


class InputError(ValueError):
    """Bad input or settings. The message names the cause and the cure; commands exit 2.

    stored: the message for logs, reports and notifications, if the full one quotes what may be a user's id.
    """

    def __init__(self, message: str = "", stored: str | None = None) -> None:
        super().__init__(message)
        self._stored = stored

    @property
    def stored(self) -> str:
        return self._stored or str(self)


class FitError(RuntimeError):
    """Fitting ended in values that cannot be used."""


class RunError(RuntimeError):
    """Something other than the input went wrong, and the message says all that there is to say."""


class UnreachableError(RunError):
    """A database, bucket or URL does not answer now. A task tries again; commands exit 1."""


class NothingToDo(Exception):
    """A step is skipped, for the reason in the message."""
