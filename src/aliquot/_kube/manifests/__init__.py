"""The cluster-wide objects that Aliquot needs. The Helm chart has copies of these files."""

import logging
from importlib import resources
from typing import Any

import yaml

from aliquot._core.base import AliquotError
from aliquot._kube.client import Client, KubeError
from aliquot._kube.objects import Object

log = logging.getLogger(__name__)


def objects_in(file_name: str) -> list[dict[str, Any]]:
    return list(yaml.safe_load_all(resources.files(__name__).joinpath(file_name).read_text()))


def collection_of(manifest: dict[str, Any]) -> str:
    kind = manifest["kind"].lower()
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}{'e' * kind.endswith('s')}s"
    return f"/apis/{manifest['apiVersion']}/{plural}"


async def ensure(client: Client, *file_names: str) -> None:
    """Create those that are missing, which they are where the chart was not used."""
    for manifest in (one for file_name in file_names for one in objects_in(file_name)):
        collection, name = collection_of(manifest), manifest["metadata"]["name"]
        try:
            if await client.get(f"{collection}/{name}", Object) is None:
                await client.create(collection, manifest)
                log.info("Created the %s %s.", manifest["kind"], name)
        except KubeError as error:
            if error.is_passing:
                raise
            if error.status != 409:
                raise AliquotError(
                    f"Cannot find or create the {manifest['kind']} {name}: {error}. Install the "
                    "Helm chart, and run `aliquot doctor --backend kubernetes`."
                ) from error
