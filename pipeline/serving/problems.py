"""What is wrong with a server just now."""

import logging

# Later in a message come addresses of objects, which differ at every poll.
_GIST = 40
log = logging.getLogger(__name__)


class Problems:
    """One for each part, logged when it is new."""

    def __init__(self, template: str) -> None:
        self._template, self._causes = template, dict[str, str]()

    def note(self, part: str, cause: str) -> None:
        if self._causes.get(part, "")[:_GIST] != cause[:_GIST]:
            log.warning(self._template, part, cause[:500])
        self._causes[part] = cause[:500]

    def clear(self, *parts: str) -> None:
        for part in parts:
            self._causes.pop(part, None)

    def copy(self) -> dict[str, str]:
        return self._causes.copy()

    def __contains__(self, part: str) -> bool:
        return part in self._causes

    def __len__(self) -> int:
        return len(self._causes)
