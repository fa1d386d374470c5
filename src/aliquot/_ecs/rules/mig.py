"""Asking for a MIG slice. Whether a card has the profile is for placement to say."""

from collections.abc import Iterator

from aliquot._core.geometry import is_profile_name
from aliquot._ecs.errors import Finding
from aliquot._ecs.rules.walk import Document, containers
from aliquot._ecs.tags import MIG_PROFILE_LABEL, mig_profile

PROFILE_HINT = "Give a name such as 1g.5gb or 3g.40gb; `aliquot gpus --json` lists each card's."


def check(document: Document) -> Iterator[Finding]:
    shared_profile = None
    for path, container in containers(document):
        if (profile := mig_profile(container)) is None:
            continue
        where = f"{path}.dockerLabels.{MIG_PROFILE_LABEL}"
        gpu = next((r for r in container.resource_requirements or () if r.type == "GPU"), None)
        if not is_profile_name(profile):
            yield Finding(where, f"{profile!r} is not a MIG profile.", PROFILE_HINT)
        elif gpu is None:
            fix = 'Add resourceRequirements: [{"type": "GPU", "value": "1"}].'
            yield Finding(where, "says which slice, but the container asks for no GPU.", fix)
        elif gpu.value == "ALL":
            yield Finding(where, "cannot go with the value ALL.", "Give a number of slices.")
        elif gpu.sharing_strategy:
            shared_profile = shared_profile or profile
            if profile != shared_profile:
                problem = f"a task's sharers are in one slice, and another names {shared_profile}."
                yield Finding(where, problem, "Give them the same profile, or split the task.")
