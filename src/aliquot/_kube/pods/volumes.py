"""A Pod's volumes, gathered from the mounts of its containers."""

from typing import Any

from aliquot._core import confinement
from aliquot._core.spec import SHARED_MEMORY, EngineVolume, HostPath, Sandbox, Tmpfs


class Volumes:
    def __init__(self) -> None:
        self.listed: list[dict[str, Any]] = []
        self._shared: dict[HostPath | EngineVolume, str] = {}

    def mounts(self, sandbox: Sandbox) -> list[dict[str, Any]]:
        mounts: list[dict[str, Any]] = []
        for mount in sandbox.mounts:
            path = mount.source.path if isinstance(mount.source, HostPath) else None
            if confinement.mount_reaches_gpu(path, mount.target):
                continue
            if mount.source not in self._shared:
                source = {"hostPath": {"path": path}} if path else {"emptyDir": {}}
                self._shared[mount.source] = self._add(source)
            name = self._shared[mount.source]
            mounts.append({"name": name, "mountPath": mount.target, "readOnly": mount.read_only})
        in_memory = list(sandbox.tmpfs)
        if sandbox.shared_memory_mib:
            in_memory.append(Tmpfs(SHARED_MEMORY, sandbox.shared_memory_mib))
        for tmpfs in in_memory:
            name = self._add({"emptyDir": {"medium": "Memory", "sizeLimit": f"{tmpfs.size_mib}Mi"}})
            mounts.append({"name": name, "mountPath": tmpfs.target})
        return mounts

    def _add(self, source: dict[str, Any]) -> str:
        name = f"volume-{len(self.listed)}"
        self.listed.append({"name": name, **source})
        return name
