"""Keeps Ctrl-C and a lost terminal from cutting short what must be finished or undone."""

import contextlib
import signal
from collections.abc import Iterator


@contextlib.contextmanager
def noted_signals() -> Iterator[list[int]]:
    """Within the block, a signal that would end the program is only added to the list."""
    received: list[int] = []
    with contextlib.ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                earlier = signal.signal(number, lambda noted, _: received.append(noted))
                handlers.callback(signal.signal, number, earlier)
        yield received
