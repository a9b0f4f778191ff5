"""Tells a source that is down, and may be back for the next try, from one that was asked for wrongly."""

import re
import socket
import ssl

# By name, so that no driver is imported. Besides Python's own, these are aiohttp's and botocore's.
_NO_ANSWER = {
    "ConnectionError",
    "TimeoutError",
    "ClientConnectionError",
    "ClientPayloadError",
    "HTTPClientError",
}
# A database driver has one class for a refused connection and a refused password.
_DATABASE_DOWN = re.compile(
    r"connection (refused|reset|timed out|is closed|is lost)|timeout expired"
    r"|(can't|could not|unable to) connect"
    r"|resolve host|translate host name|no route to host|network is unreachable|server closed the connection"
    r"|lost connection|gone away|eof detected|terminating connection|the database system is"
    r"|too many (clients|connections)|connection slots|database is locked|is the server running",
    re.IGNORECASE,
)


def is_outage(error: BaseException) -> bool:
    """`error` is what a driver raised while it read a database, a bucket or a URL."""
    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in chain):
        return False
    return any(map(_says_down, chain))


def _says_down(error: BaseException) -> bool:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if "OperationalError" in kinds and not hasattr(error, "orig"):  # The driver's, and not its wrapper.
        # With several addresses to try, the word of a server that answered counts.
        refusal = re.search("FATAL:.*", str(error))
        return bool(_DATABASE_DOWN.search(refusal[0] if refusal else str(error)))
    status = _http_status(error)
    return (
        status in (408, 429)
        or status >= 500
        or isinstance(error, socket.gaierror)
        or bool(kinds & _NO_ANSWER)
    )


def _http_status(error: BaseException) -> int:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    status = getattr(error, "status", None)
    return status if isinstance(status, int) else 0
