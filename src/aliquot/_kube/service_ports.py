"""Keeps a Service for each of Aliquot's services that has a stable port."""

import asyncio
import contextlib
import logging
from typing import Any

from aliquot._kube.client import Client, KubeError
from aliquot._kube.contract import GROUP
from aliquot._kube.objects import CORE_API, Object, Shape
from aliquot._kube.pods import names
from aliquot._ports.backend import Observer

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 30
_RETRY_S = 2


class _Port(Shape, frozen=True):
    port: int


class _Spec(Shape, frozen=True):
    ports: tuple[_Port, ...] = ()


class _Service(Object, frozen=True):
    spec: _Spec = _Spec()


def _ports(port: int) -> list[dict[str, Any]]:
    return [{"port": port, "targetPort": names.ENTRANCE}]


class ServicePorts:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._path = client.path(CORE_API, "services")
        self._ports: dict[str, int] = {}  # by the service's key
        self._changed = asyncio.Event()

    def expose(self, service_key: str, port: int | None) -> None:
        if self._ports.pop(service_key, None) != port:
            self._changed.set()
        if port:
            self._ports[service_key] = port

    async def run(self, observer: Observer) -> None:
        while True:
            self._changed.clear()
            pause_s = _LOOK_EVERY_S
            try:
                await self._align(observer)
            except KubeError as error:
                if error.is_passing:
                    pause_s = _RETRY_S
                else:
                    log.warning("Cannot keep the services' ports: %s.", error)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause_s):
                    await self._changed.wait()

    async def _align(self, observer: Observer) -> None:
        found, _ = await self._client.items(self._path, _Service, labelSelector=names.SERVICE_LABEL)
        present = {service.name: [one.port for one in service.spec.ports] for service in found}
        wanted = {names.service_name(key): (key, port) for key, port in self._ports.items()}
        for name in present.keys() - wanted.keys():
            await self._client.delete(f"{self._path}/{name}")
        for name, (key, port) in wanted.items():
            try:
                if name not in present:
                    await self._create(name, key, port)
                elif present[name] != [port]:
                    await self._client.patch(
                        f"{self._path}/{name}", {"spec": {"ports": _ports(port)}}
                    )
            except KubeError as error:
                if error.is_passing:
                    raise
                await observer.port_failed(key, f"Kubernetes refused its Service ({error}).")

    async def _create(self, name: str, key: str, port: int) -> None:
        label = {names.SERVICE_LABEL: name}
        metadata = {"name": name, "labels": label, "annotations": {f"{GROUP}/service": key}}
        spec = {"selector": label, "ports": _ports(port)}
        await self._client.create(self._path, {"metadata": metadata, "spec": spec})
        log.info("The service %s is at %s.%s:%d.", key, name, self._client.namespace, port)
