"""Keeps a second process of the same kind out of a state directory."""

import contextlib
import fcntl
import time
from collections.abc import Iterator
from pathlib import Path

from aliquot._core.base import AliquotError

_PATIENCE_S = 2  # its predecessor may be on the way out


@contextlib.contextmanager
def locked(directory: Path, file_name: str, rival: str) -> Iterator[None]:
    """The kernel drops the lock however the process ends."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (directory / file_name).open("a")
    except OSError as error:
        raise AliquotError(
            f"--state-dir: cannot use {directory}: {error.strerror}. Choose another directory."
        ) from error
    with lock:
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise AliquotError(
                    f"{rival} is already using {directory}. Stop it, or choose another --state-dir."
                )
            time.sleep(0.02)
        yield
