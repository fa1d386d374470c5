"""A copy of a collection of objects, kept current by a watch."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from aliquot._kube.client import Client, KubeError, decode, pause_s
from aliquot._kube.objects import Named

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Named)
_SILENCE_S = 90  # the API server sends a bookmark about once a minute
_GONE = 410


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    message: str = ""


class Mirror(Generic[T]):
    """`on_change` gets each object as it was and as it is, with None for one that is absent."""

    def __init__(
        self,
        client: Client,
        path: str,
        shape: type[T],
        on_change: Callable[[T | None, T | None], None],
        **selectors: str,
    ) -> None:
        self._client = client
        self._path = path
        self._shape = shape
        self._on_change = on_change
        self._selectors = selectors
        self._version = ""
        self.objects: dict[tuple[str, str], T] = {}  # by namespace and name

    async def load(self) -> None:
        """Raises KubeError."""
        found, version = await self._client.items(self._path, self._shape, **self._selectors)
        current = {one.key: one for one in found}
        for key in self.objects.keys() - current.keys():
            self._set(key, None)
        for key, one in current.items():
            self._set(key, one)
        self._version = version

    async def load_patiently(self) -> None:
        """Raises KubeError only if it would never work."""
        failures = 0
        while True:
            try:
                return await self.load()
            except KubeError as error:
                if not (error.is_passing or error.status == _GONE):
                    raise
                await asyncio.sleep(pause_s(failures := failures + 1, error))

    def assume(self, one: T) -> None:
        """Add what was just created, if the watch has yet to bring it."""
        if one.key not in self.objects:
            self._set(one.key, one)

    def _set(self, key: tuple[str, str], one: T | None) -> None:
        earlier = self.objects.pop(key, None)
        if one is not None:
            self.objects[key] = one
        if one != earlier:
            self._on_change(earlier, one)

    async def run(self) -> None:
        """Until cancelled, whatever befalls the API server."""
        failures = 0
        while True:
            version, error = self._version, None
            try:
                await (self._watch() if self._version else self.load())
            except KubeError as caught:
                error = caught
                if error.status == _GONE:
                    self._version = ""
            failures = 0 if self._version not in ("", version) else failures + 1
            if error and failures == 5:
                log.warning("Cannot watch %s: %s. Still trying.", self._path, error)
            if error or failures:
                await asyncio.sleep(pause_s(failures, error))

    async def _watch(self) -> None:
        query = {"watch": "1", "allowWatchBookmarks": "true", "resourceVersion": self._version}
        chunks = self._client.stream(self._path, query | self._selectors, silence_s=_SILENCE_S)
        rest = b""
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    self._apply(decode(line, _Event))

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            # Also a version from the future, after etcd was restored: only a new list mends it.
            raise KubeError(decode(event.object, _Status).message, _GONE)
        if event.type == "BOOKMARK":
            self._version = decode(event.object, Named).metadata.resource_version
            return
        one = decode(event.object, self._shape)
        self._set(one.key, None if event.type == "DELETED" else one)
        self._version = one.metadata.resource_version
