"""Runs independent replays, side by side if there are processors for it."""

import math
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from aliquot._core.base import AliquotError

Tick = Callable[[float], None]  # is told the part that is done, from 0 to 1
_TICK_EVERY_S = 0.2
_WORTH_A_PROCESS = 4000  # decisions, in all


class Work(NamedTuple):
    run: Callable[[Tick], Any]
    decisions: int  # about as many as it takes


def processes_for(works: Sequence[Work]) -> int:
    """Workers are forked, which hands them the scenario for nothing and is safe only on Linux."""
    if sys.platform != "linux" or sum(work.decisions for work in works) < _WORTH_A_PROCESS:
        return 1
    return min(len(works), len(os.sched_getaffinity(0)))


def run_all(works: Sequence[Work], on_progress: Tick, processes: int) -> list[Any]:
    """The results, in the order of the works."""
    done = [0.0] * len(works)
    total = sum(work.decisions for work in works) or 1

    def note(number: int, part: float) -> None:
        done[number] = part * works[number].decisions
        on_progress(sum(done) / total)

    if processes > 1:
        return _run_forked(works, note, processes)
    results = []
    for number, work in enumerate(works):
        results.append(work.run(_sparing(note, number)))
        note(number, 1)
    return results


def _sparing(note: Callable[[int, float], None], number: int) -> Tick:
    due = -math.inf

    def tick(part: float) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + _TICK_EVERY_S
            note(number, part)

    return tick


def _run_forked(
    works: Sequence[Work], note: Callable[[int, float], None], processes: int
) -> list[Any]:
    context = multiprocessing.get_context("fork")
    results: list[Any] = [None] * len(works)
    left = sorted(range(len(works)), key=lambda number: works[number].decisions)
    running: dict[Any, tuple[int, BaseProcess]] = {}
    try:
        while left or running:
            while left and len(running) < processes:
                number = left.pop()
                reader, writer = context.Pipe(duplex=False)
                # A worker inherits the mask and keeps it, so Ctrl-C reaches this process alone.
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                try:
                    arguments = works[number], writer, [reader, *running]
                    worker = context.Process(target=_serve, args=arguments, daemon=True)
                    worker.start()
                    running[reader] = number, worker
                finally:
                    writer.close()
                    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for ready in wait(list(running)):
                number, process = running[ready]
                kind, value = _receive(ready, process)
                note(number, value if kind == "progress" else 1)
                if kind == "result":
                    results[number] = value
                    process.join()
                    del running[ready]
    finally:
        for _, process in running.values():
            process.kill()
            process.join()
    return results


def _receive(reader: Any, worker: BaseProcess) -> tuple[str, Any]:
    try:
        kind, value = reader.recv()
    except EOFError:
        worker.join()
        raise AliquotError(
            f"A replay's process ended early, with the status {worker.exitcode}. If memory ran "
            "out, lower --demand or give the command fewer processors with taskset."
        ) from None
    if kind == "error":
        raise AliquotError(value)
    return kind, value


def _serve(work: Work, writer: Connection, readers: Sequence[Connection]) -> None:
    # With no reading end of its own, a worker whose parent is gone ends at its next message.
    for reader in readers:
        reader.close()
    try:
        try:
            tick = _sparing(lambda _, part: writer.send(("progress", part)), 0)
            writer.send(("result", work.run(tick)))
        except AliquotError as error:
            writer.send(("error", str(error)))
    except BrokenPipeError:
        pass
