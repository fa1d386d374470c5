"""Claims for Aliquot's GPUs as a plain Kubernetes user writes them, and a caller of the agent."""

import secrets
import uuid

import grpc

from aliquot._agent.messages import DRA_PLUGIN, MESSAGES
from aliquot._kube.contract import DRIVER, GPU_CLASS, RESOURCE_API, SHARE_CLASS, device_name
from tests.support.kube.real_node import IMAGE
from tests.support.needs import eventually


def whole(name="gpu", *, on=None, where=None, of=GPU_CLASS, **fields):
    """`on` is a GPU's id, and `where` a test of an attribute, such as `index == 1`."""
    if where := f'uuid == "{on}"' if on else where:
        fields["selectors"] = [{"cel": {"expression": f'device.attributes["{DRIVER}"].{where}'}}]
    return {"name": name, "exactly": {"deviceClassName": of, **fields}}


def share(memory, name="gpu", *, of=SHARE_CLASS, **fields):
    memory = f"{memory}Mi" if isinstance(memory, int) else memory
    return whole(name, of=of, capacity={"requests": {"memory": memory}}, **fields)


def first_of(name, *requests):
    return {"name": name, "firstAvailable": [{"name": r["name"], **r["exactly"]} for r in requests]}


def config(*requests, **parameters):
    parameters = {"apiVersion": "aliquot.dev/v1", "kind": "ShareConfig", **parameters}
    return {"requests": requests, "opaque": {"driver": DRIVER, "parameters": parameters}}


def name_of(one):
    return one["metadata"]["name"]


class Claims:
    """Of one namespace."""

    def __init__(self, plane, namespace):
        self._plane, self._namespace = plane, namespace
        self.path = f"{RESOURCE_API}/namespaces/{namespace}/resourceclaims"
        self.pods = f"/api/v1/namespaces/{namespace}/pods"

    def create(self, *requests, **fields):
        body = {"spec": {"devices": {"requests": requests, **fields}}}
        return self._plane.create(self.path, {"metadata": {"generateName": "claim-"}, **body})

    def allocated(self, node, *requests, to, config=(), **result):
        """With no scheduler, so that it can be wrong. `to` has GPU ids by request or subrequest."""
        return self.allocate(self.create(*requests), node, to=to, config=config, **result)

    def allocate(self, claim, node, *, to, config=(), **result):
        self._set_status(claim, allocation=None, reservedFor=None)
        results = [
            {"request": request, "driver": DRIVER, "pool": node, "device": device_name(gpu_id)}
            | {"shareID": str(uuid.uuid4()), **result}
            for request, gpu_ids in to.items()
            for gpu_id in ([gpu_ids] if isinstance(gpu_ids, str) else gpu_ids)
        ]
        given = [{"source": "FromClaim", **one} for one in config]
        return self._set_status(
            claim, allocation={"devices": {"results": results, "config": given}}
        )

    def _set_status(self, claim, **status):
        return self._plane.patch(f"{self.path}/{name_of(claim)}/status", {"status": status})

    def pod(self, node, *claims, containers=None, bound=False, **spec):
        """`containers` has each one's fields by its name. By default one holds every claim."""
        uses = [{"name": f"claim{number}"} for number in range(len(claims))]
        containers = containers or {"main": {"resources": {"claims": uses}}}
        usual = {"image": IMAGE, "command": ["sleep", "300"]}
        place = {"nodeName": node} if bound else {"nodeSelector": {"kubernetes.io/hostname": node}}
        spec = {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "resourceClaims": [
                {**use, "resourceClaimName": name_of(claim)}
                for use, claim in zip(uses, claims, strict=True)
            ],
            "containers": [{"name": name, **usual, **own} for name, own in containers.items()],
            **place,
            **spec,
        }
        name = f"pod-{secrets.token_hex(4)}"
        pod = self._plane.create(self.pods, {"metadata": {"name": name}, "spec": spec})
        consumer = {"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]}
        for claim in claims if bound else ():
            self._set_status(claim, reservedFor=[consumer])
        return f"{self.pods}/{name}"

    def results(self, claim):
        status = self._plane.get(f"{self.path}/{name_of(claim)}").get("status", {})
        return status.get("allocation", {}).get("devices", {}).get("results", [])

    def await_binding(self, pod):
        eventually(lambda: self._scheduled(pod).get("status") == "True", f"{pod} to be bound")

    def await_refusal(self, pod, text="cannot allocate all claims"):
        def look():
            condition = self._scheduled(pod)
            assert condition.get("status") != "True", f"{pod} was bound"
            return text in condition.get("message", "")

        eventually(look, f"{pod} to be refused")

    def _scheduled(self, pod):
        assert self._plane.scheduler_is_alive(), self._plane.log("kube-scheduler")[-3000:]
        conditions = self._plane.get(pod)["status"].get("conditions", [])
        return next((one for one in conditions if one["type"] == "PodScheduled"), {})


def holding(*requests, **fields):
    """A container's fields, for these requests of its Pod's first claim."""
    uses = [{"name": "claim0", "request": request} for request in requests]
    return {"resources": {"claims": uses}, **fields}


def _call(agent, method, reply_name, claims):
    keys = ("namespace", "name", "uid")
    request = MESSAGES["Claims"](claims=[{k: one["metadata"][k] for k in keys} for one in claims])
    with grpc.insecure_channel(f"unix:{agent.socket}") as channel:
        call = channel.unary_unary(f"/{DRA_PLUGIN}/{method}")
        reply = call(request.SerializeToString(), timeout=45, wait_for_ready=True)
    results = {entry.uid: entry.result for entry in MESSAGES[reply_name].FromString(reply).claims}
    return [results[claim["metadata"]["uid"]] for claim in claims]


def try_prepare(agent, *claims):
    return _call(agent, "NodePrepareResources", "PreparedClaims", claims)


def prepare(agent, claim):
    """The CDI names that a container gets with each request."""
    (result,), names = try_prepare(agent, claim), {}
    assert not result.error
    for device in result.devices:
        names.setdefault(*device.request_names, []).extend(device.cdi_device_ids)
    return names


def refusal(agent, claim):
    (result,) = try_prepare(agent, claim)
    assert not result.devices
    return result.error


def unprepare(agent, claim):
    (result,) = _call(agent, "NodeUnprepareResources", "UnpreparedClaims", [claim])
    assert not result.error
