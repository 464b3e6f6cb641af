"""Which failures of a store are worth another try, and how to report the others."""

import errno
import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from shardfmt.errors import Error, ForbiddenError, NotFoundError, StorageError

T = TypeVar("T")

TRIES = 8
FIRST_PAUSE = 0.25  # Seconds. It doubles, so the last try comes 16 to 32 seconds after the first.

# By name, because each driver brings its own, and none of them need be installed.
_TRANSIENT = {
    *("ConnectionError", "TimeoutError", "FSTimeoutError", "HTTPClientError", "ResponseParserError"),
    *("ClientConnectionError", "ClientPayloadError", "IncompleteRead", "IncompleteReadError"),
    *("EOFError", "error_temp", "SSHException"),
    *("TimeoutException", "NetworkError", "RemoteProtocolError", "ChunkedEncodingError", "Timeout"),  # The Hub's.
    *("ServiceRequestError", "ServiceResponseError"),  # Azure's.
}
_FORBIDDEN = {"PermissionError", "NoCredentialsError", "PartialCredentialsError", "AuthenticationException"}


def retried(request: Callable[[], T], where: str, scrub: Callable[[str], str]) -> T:
    """The result of a request that is safe to repeat. `scrub` takes the secrets out of a driver's message."""
    tries = 0
    while True:
        try:
            return request()
        except Error:
            raise
        except Exception as error:
            tries += 1
            words = " ".join(scrub(str(error)).split()).rstrip(".")
            failure = _failure(error, where, words or type(error).__name__, tries)
        if failure:
            raise failure  # Out here, so that no traceback shows the driver's error, which may quote a secret.
        pause(tries)


def pause(tries: int) -> None:
    # The system's randomness: ranks that seeded `random` alike would all come back at the same moment.
    time.sleep(FIRST_PAUSE * 2 ** (tries - 1) * random.SystemRandom().uniform(0.5, 1))


def status(error: BaseException) -> int:
    """The HTTP status behind a driver's error, or 0."""
    for cause in _causes(error):
        if type(cause).__name__ == "RepositoryNotFoundError":  # The Hub says 401, so as not to reveal private ones.
            return 404
        reply = getattr(cause, "response", None)
        places = [reply.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(reply, dict) else None]
        places += [getattr(cause, name, None) for name in ("status", "status_code", "code")]
        for found in (*places, getattr(reply, "status_code", None)):
            if isinstance(found, int):
                return found
        if type(cause) is OSError and str(cause).startswith("Forbidden:"):  # All that gcsfs keeps of a 403.
            return 403
    return 0


def _failure(error: Exception, where: str, words: str, tries: int) -> StorageError | None:
    """What to raise, or `None` to try again."""
    code = status(error)
    kinds = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    if code in (401, 403) or kinds & _FORBIDDEN:
        return ForbiddenError(f"{where}: access is forbidden ({words}). Check the credentials, and what they may do.")
    if code >= 400 and not kinds & _TRANSIENT:  # S3 answers a stalled upload with 400, and PUTs that collide with 409.
        transient = code in (408, 409, 429) or (code >= 500 and code != 501) or "RequestTimeout" in str(error.__cause__)
    else:
        is_cut = words == "Socket is closed"  # A bare OSError, from paramiko.
        transient = is_cut or bool(kinds & _TRANSIENT) or getattr(error, "errno", None) == errno.EIO
    if transient:
        advice = "Check the network and the store's address, and try again."
        return None if tries < TRIES else StorageError(f"{where}: failed {tries} times, last with: {words}. {advice}")
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        what = "bucket" if "NoSuchBucket" in str(error.__cause__) else "file or folder"
        return NotFoundError(f"{where}: there is no such {what}. Check the URL.")
    return StorageError(f"{where}: {words}. Check the URL and storage_options.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):  # A chain may be a cycle.
        if error is not None:
            yield error
            error = error.__cause__
