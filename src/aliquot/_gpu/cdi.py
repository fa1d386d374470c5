"""The NVIDIA container toolkit's CDI specs."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import yaml

from aliquot._core.base import Frozen
from aliquot._gpu.reading import Card

KIND = "nvidia.com/gpu"
DIRECTORIES = (Path("/etc/cdi"), Path("/var/run/cdi"))


class _Node(msgspec.Struct):
    path: str


class _Mount(msgspec.Struct, rename="camel"):
    host_path: str


class _Edits(msgspec.Struct, rename="camel"):
    device_nodes: list[_Node] | None = None
    mounts: list[_Mount] | None = None


class _Device(msgspec.Struct, rename="camel"):
    name: str | int
    container_edits: _Edits = msgspec.field(default_factory=_Edits)


class _Document(msgspec.Struct, rename="camel"):
    kind: str
    devices: list[_Device]
    container_edits: _Edits = msgspec.field(default_factory=_Edits)


class CdiSpec(Frozen, frozen=True):
    path: Path
    device_nodes: dict[str, set[str]]
    host_files: tuple[str, ...]

    def name_of(self, card: Card) -> str | None:
        """By UUID where the spec has them. An index is trusted only by its device node."""
        if card.uuid in self.device_nodes:
            return f"{KIND}={card.uuid}"
        for name, nodes in self.device_nodes.items():
            cards = {node for node in nodes if re.fullmatch(r"/dev/nvidia\d+", node)}
            if re.fullmatch(r"(gpu)?\d+", name) and cards == {f"/dev/nvidia{card.minor}"}:
                return f"{KIND}={name}"
        return None

    def staleness(self, driver_version: str | None) -> str | None:
        for file in self.host_files:
            match = re.search(r"/lib(?:cuda|nvidia-ml)\.so\.(\d+\.[\d.]+)$", file)
            if match and driver_version and match[1] != driver_version:
                why = f"it is for driver {match[1]}, and {driver_version} is running"
                return f"the CDI spec {self.path} is out of date: {why}"
        if gone := next((file for file in self.host_files if not Path(file).exists()), None):
            return f"the CDI spec {self.path} is out of date: {gone} is gone"
        return None


def regenerate(path: Path = DIRECTORIES[0] / "nvidia.yaml") -> str:
    return f"Run `nvidia-ctk cdi generate --output={path}` as root."


def find_specs(directories: Iterable[Path]) -> Iterator[CdiSpec]:
    """NVIDIA's readable specs, in the engines' order of precedence."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    for directory in reversed(list(directories)):
        for path in sorted([*directory.glob("*.yaml"), *directory.glob("*.json")]):
            try:
                document = msgspec.convert(yaml.load(path.read_bytes(), loader), _Document)
            except (OSError, yaml.YAMLError, msgspec.ValidationError):
                continue
            if document.kind == KIND:
                nodes = {
                    str(device.name): {n.path for n in device.container_edits.device_nodes or ()}
                    for device in document.devices
                }
                mounts = document.container_edits.mounts or ()
                yield CdiSpec(path, nodes, tuple(mount.host_path for mount in mounts))
