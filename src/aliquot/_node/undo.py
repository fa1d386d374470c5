"""Takes a series of changes back when a later one fails."""

import contextlib
from collections.abc import Callable, Iterator

from aliquot._core.base import AliquotError

Undo = list[Callable[[], object]]


class NotUndoneError(AliquotError):
    pass


@contextlib.contextmanager
def all_or_nothing() -> Iterator[Undo]:
    """Append the inverse of each change. The first failure stays the one that is reported."""
    undo: Undo = []
    try:
        yield undo
    except Exception as error:
        failures = []
        for step in reversed(undo):
            try:
                step()
            except (AliquotError, OSError) as failure:
                failures.append(str(failure))
        if failures:
            raise NotUndoneError(
                f"{error} Undoing the earlier changes failed too: {' '.join(failures)}"
            ) from error
        raise
