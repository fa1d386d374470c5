"""Runs a function for each key that has news: one run at a time for a key, until it succeeds."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from aliquot._kube.client import KubeError

log = logging.getLogger(__name__)

_RETRY_S = 2


class Chores:
    def __init__(self) -> None:
        self._due: dict[str, None] = {}
        self._busy: set[str] = set()
        self._has_work = asyncio.Event()

    def poke(self, key: str) -> None:
        self._due[key] = None
        self._has_work.set()

    def poke_later(self, key: str, delay_s: float) -> None:
        asyncio.get_running_loop().call_later(delay_s, self.poke, key)

    async def run(self, chore: Callable[[str], Awaitable[None]]) -> None:
        complaints: dict[str, str] = {}

        async def attend(key: str) -> None:
            while key in self._due:
                del self._due[key]
                try:
                    await chore(key)
                    complaints.pop(key, None)
                except KubeError as error:
                    if not error.is_passing and complaints.get(key) != str(error):
                        log.warning("%s: %s. Still trying.", key, error)
                    complaints[key] = str(error)
                    self.poke_later(key, _RETRY_S)
            self._busy.discard(key)

        async with asyncio.TaskGroup() as group:
            while await self._has_work.wait():
                self._has_work.clear()
                for key in [key for key in self._due if key not in self._busy]:
                    self._busy.add(key)
                    group.create_task(attend(key))
