"""Shows on stderr how far a long plan has got. A short one shows nothing."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from aliquot._cli.output import say

_QUIET_S = 2
_LINE_EVERY_S = 10
Clock = Callable[[], float]


@contextlib.contextmanager
def progress(clock: Clock = time.monotonic) -> Iterator[Callable[[float], None]]:
    """Yields what is to be told the part that is done, from 0 to 1."""
    console = Console(stderr=True)
    if not (sys.stderr.isatty() and console.is_interactive):
        yield _lines(clock)
        return
    columns = "Replaying", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    # No thread refreshes it, because workers are forked while it shows.
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True)
    task, due = bar.add_task("", total=1), clock() + _QUIET_S

    def show(done: float) -> None:
        if clock() >= due:
            bar.start()
            bar.update(task, completed=done, refresh=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def _lines(clock: Clock) -> Callable[[float], None]:
    began = clock()
    due = began + _QUIET_S

    def show(done: float) -> None:
        nonlocal due
        if (now := clock()) >= due and done < 1:
            # Ever further apart, so that a very long run does not flood a log.
            due = now + max(_LINE_EVERY_S, (now - began) / 4)
            say(f"replaying: {done:.0%} done after {now - began:.0f} s")

    return show
