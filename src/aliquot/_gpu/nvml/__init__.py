"""The only package that talks to NVML."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any, TypeVar

import pynvml

from aliquot._core.geometry import Position
from aliquot._gpu.nvml import changes
from aliquot._gpu.nvml.calls import ERRORS
from aliquot._gpu.nvml.cards import read_cards
from aliquot._gpu.reading import MigError, Reading

T = TypeVar("T")
_TIMEOUT_S = 30  # a first call wakes every card, which takes seconds on a large machine
_CHANGE_TIMEOUT_S = 120  # a change of mode resets the card


class Nvml:
    """Makes one call at a time, so that nothing is read or changed behind a call that hangs."""

    def __init__(self) -> None:
        self._is_open = False
        self._call: Future[Any] | None = None

    async def read(self) -> Reading:
        """Driver errors come back as the reading's fault."""
        try:
            return await self._in_turn(self._read, _TIMEOUT_S)
        except TimeoutError:
            return Reading(fault=f"the NVIDIA driver did not answer within {_TIMEOUT_S} s")
        except Exception as error:
            return Reading(fault=f"the NVIDIA driver cannot be read ({error!r})")

    async def set_mig_mode(self, card_uuid: str, enabled: bool) -> None:
        """The mode may be left pending, so read the card again. Raises MigError."""

        def change() -> None:
            try:
                changes.set_mode(card_uuid, enabled)
            finally:
                self._close()  # the card may have been reset

        await self._change(change)

    async def reshape(
        self, card_uuid: str, remove: Collection[Position], add: Collection[Position]
    ) -> None:
        """Destroy and create slices, or undo what was done and raise MigError."""
        await self._change(lambda: changes.reshape(card_uuid, remove, add))

    async def _change(self, change: Callable[[], None]) -> None:
        def open_and_change() -> None:
            self._open()
            change()

        try:
            await self._in_turn(open_and_change, _CHANGE_TIMEOUT_S)
        except TimeoutError:
            raise MigError(
                f"The NVIDIA driver did not answer within {_CHANGE_TIMEOUT_S} s, so the card's "
                "state is not known. Look for Xid errors in dmesg."
            ) from None
        except ERRORS as error:
            raise MigError(
                f"The NVIDIA driver is not working ({error}). Run `aliquot doctor`."
            ) from error

    async def _in_turn(self, work: Callable[[], T], timeout_s: float) -> T:
        async with asyncio.timeout(timeout_s):
            while self._call and not self._call.done():
                with contextlib.suppress(Exception):
                    await asyncio.wrap_future(self._call)
            call = self._call = Future[T]()
            call.set_running_or_notify_cancel()
            # A daemon thread, since a hung driver must not keep the process from exiting.
            threading.Thread(target=_fulfil, args=(call, work), daemon=True).start()
            return await asyncio.wrap_future(call)

    def _open(self) -> None:
        if not self._is_open:
            pynvml.nvmlInit()
            self._is_open = True

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            with contextlib.suppress(*ERRORS):
                pynvml.nvmlShutdown()

    def _read(self) -> Reading:
        try:
            self._open()
            reading = read_cards()
        except pynvml.NVMLError_LibraryNotFound:
            return Reading()  # no driver is no fault
        except ERRORS as error:
            reading = Reading(fault=f"the NVIDIA driver is not working ({error})")
        if reading.fault or not reading.cards:
            self._close()  # NVML lists the cards once, when it starts
        return reading


def _fulfil(call: Future[T], work: Callable[[], T]) -> None:
    try:
        call.set_result(work())
    except Exception as error:
        call.set_exception(error)
