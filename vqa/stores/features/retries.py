"""Retries for the errors that a network file system raises for a moment."""

import errno
from pathlib import Path

import tenacity

RETRY_WAITS_SECONDS = (0.2, 1.0, 4.0)
_TRANSIENT_ERRNOS = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ETIMEDOUT}


def _is_transient(error: BaseException) -> bool:
    """Return whether this is a file system error that may go away if the call is repeated."""
    return isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS


# A decorator. If the last attempt fails too, the caller gets that attempt's error.
retry_transient_errors = tenacity.retry(
    retry=tenacity.retry_if_exception(_is_transient),
    wait=tenacity.wait_chain(*map(tenacity.wait_fixed, RETRY_WAITS_SECONDS)),
    stop=tenacity.stop_after_attempt(1 + len(RETRY_WAITS_SECONDS)),
    reraise=True,
)


@retry_transient_errors
def read_bytes(path: Path) -> bytes:
    """Read a whole file, and try again after a transient error."""
    return path.read_bytes()
