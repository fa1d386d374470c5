"""Whether the caller's own identity could run the server."""

import asyncio

from aliquot._core.check import Check
from aliquot._kube import permissions
from aliquot._kube.client import Client, KubeError, decode
from aliquot._kube.doctor.wording import a_few, unknown
from aliquot._kube.objects import Shape
from aliquot._kube.permissions import Permission

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class _Decision(Shape, frozen=True):
    allowed: bool


class _Review(Shape, frozen=True):
    status: _Decision


async def permissions_check(client: Client) -> Check:
    name = "permissions"
    needed = {
        **{str(one): (one, client.namespace) for one in permissions.IN_NAMESPACE},
        **{f"{one} cluster-wide": (one, "") for one in permissions.CLUSTER_WIDE},
    }
    answers = await asyncio.gather(*(_is_allowed(client, *pair) for pair in needed.values()))
    for error in (answer for answer in answers if isinstance(answer, KubeError)):
        return unknown(name, "what this identity may do", error)
    if lacking := [label for label, allowed in zip(needed, answers, strict=True) if not allowed]:
        problem = f"this identity could not run the server: it may not {a_few(lacking, most=6)}"
        fix = "Run the server under the chart's service account, aliquot-server, which may."
        return Check(name, "warn", problem, fix)
    return Check(name, "ok", "this identity may do all that the server does")


async def _is_allowed(client: Client, permission: Permission, namespace: str) -> bool | KubeError:
    resource, _, subresource = permission.resource.partition("/")
    attributes = {
        "namespace": namespace,
        "verb": permission.verb,
        "group": permission.group,
        "resource": resource,
        "subresource": subresource,
        "name": permission.name,
    }
    try:
        reply = await client.create(_REVIEWS, {"spec": {"resourceAttributes": attributes}})
        return decode(reply, _Review).status.allowed
    except KubeError as error:
        return error
