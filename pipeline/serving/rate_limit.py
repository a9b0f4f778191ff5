"""Limits how much each address may ask of a server, across all of its workers."""

import fcntl
import hashlib
import ipaddress
import mmap
import tempfile
from pathlib import Path
from time import monotonic

_SLOTS, _SLOT_BYTES = 2**20, 8
_MINUTE = 60.0


class RateLimit:
    """A token bucket for each address, which holds a minute's allowance and refills evenly.

    A bucket is one number, the time at which it will be full again. They lie in a table of fixed size that
    the workers map from one file, so no address is kept and no crowd can make it grow. Two addresses that
    fall on one slot share an allowance.
    """

    def __init__(self, per_minute: int, salt: str, folder: str | None = None) -> None:
        """Without the secret `salt`, nobody can pick an address that shares another's slot."""
        self._seconds_each, self._salt = _MINUTE / per_minute, salt
        self._file = Path(folder, "rate-limit").open("a+b") if folder else tempfile.TemporaryFile()  # noqa: SIM115
        self._file.truncate(_SLOTS * _SLOT_BYTES)
        self._full_at = memoryview(mmap.mmap(self._file.fileno(), 0)).cast("d")

    def spend(self, address: str, requests: int = 1, even_in_debt: bool = False) -> float:
        """Charge the address and return 0, or return the seconds that it must wait and charge nothing.

        One request's worth in the bucket is enough, so a large request is served and leaves a debt.
        `even_in_debt` is for work that has been done already.
        """
        digest = hashlib.blake2b(f"{self._salt} {_network(address)}".encode(), digest_size=4).digest()
        slot, now = int.from_bytes(digest) % _SLOTS, monotonic()
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            owed = max(self._full_at[slot] - now, 0)
            if (wait := owed + self._seconds_each - _MINUTE) > 0 and not even_in_debt:
                return wait
            self._full_at[slot] = now + owed + requests * self._seconds_each
            return 0
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)


def _network(address: str) -> str:
    """Return the address, or for IPv6 its /64 network, as one household has all of that."""
    if ":" not in address:
        return address
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or int(parsed) >> 64)
