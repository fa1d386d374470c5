"""Every rule of a task definition, in one call."""

from collections.abc import Iterator

import msgspec

from aliquot._ecs import placing, share_labels
from aliquot._ecs.errors import Finding, ecs_fault
from aliquot._ecs.fields import check_fields
from aliquot._ecs.rules import (
    container,
    dependencies,
    gpu,
    mig,
    network,
    plain,
    pod,
    resources,
    volumes,
)
from aliquot._ecs.rules.walk import Document, check_name, repeated
from aliquot._ecs.tags import check_tags

MAX_CONTAINERS = 10
MAX_BYTES = 65536


def check_definition(document: Document, *, as_pod: bool = False) -> list[Finding]:
    if (size := len(msgspec.json.encode(document))) > MAX_BYTES:
        problem = f"Actual length: '{size}'. Max allowed length is '{MAX_BYTES}' bytes."
        return [ecs_fault("", problem, "Move long values into a mounted file.")]
    return [
        *check_fields(document),
        *_check_outline(document),
        *check_tags(document.tags),
        *placing.check_constraints(document.placement_constraints),
        *(pod.check(document) if as_pod else ()),
        *check_runnable(document),
    ]


def check_runnable(document: Document) -> Iterator[Finding]:
    """The rules that must also hold once a launch's overrides are merged in."""
    yield from share_labels.check(document)
    with_shares = share_labels.as_requirements(document)
    for group in (container, gpu, mig, resources, network, volumes, dependencies, plain):
        for finding in group.check(with_shares):
            yield share_labels.traced_back(finding, document)


def _check_outline(document: Document) -> Iterator[Finding]:
    path, members = "containerDefinitions", document.container_definitions
    yield from check_name(document.family, "family")
    if not 1 <= len(members) <= MAX_CONTAINERS:
        yield Finding(path, f"has {len(members)} containers.", f"Give 1 to {MAX_CONTAINERS}.")
    elif all(member.essential is False for member in members):
        problem = "Task definition doesn't have any essential container."
        yield ecs_fault(path, problem, "Set essential to true on one.")
    for name in repeated(member.name for member in members if member.name):
        yield Finding(path, f"the name {name!r} is used twice.", "Rename one.")
    platform = document.runtime_platform
    if platform and platform.operating_system_family not in (None, "LINUX"):
        where = "runtimePlatform.operatingSystemFamily"
        yield Finding(where, "Aliquot runs Linux workloads only.", "Use LINUX.")
