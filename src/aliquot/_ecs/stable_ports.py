"""The tag that gives a service one stable port."""

from msgspec.structs import replace

from aliquot._core.services.entrance import with_entrance
from aliquot._core.services.records import Service
from aliquot._core.spec import Pairs, TaskSpec
from aliquot._ecs import quantities
from aliquot._ecs.context import Context
from aliquot._ecs.errors import invalid
from aliquot._ecs.tags import PORT_TAG


def tagged(context: Context, service: Service, tags: Pairs, spec: TaskSpec) -> Service:
    """The service with these tags and the port that they name, if its tasks can be led to."""
    if (text := dict(tags).get(PORT_TAG)) is None:
        return replace(service, tags=tags, port=None)
    port = quantities.whole_number(text) or 0
    if not 1 <= port <= quantities.MAX_PORT:
        raise invalid(f"tags: {PORT_TAG} cannot be {text!r}. Give 1 to {quantities.MAX_PORT}.")
    if with_entrance(spec, needed=True).entrance is None:
        raise invalid(
            f"tags: {PORT_TAG} has nothing to lead to. "
            "Give an essential container a TCP port in portMappings."
        )
    if context.runs_pods and (optional := _never_restarted(spec)):
        raise invalid(
            f"tags: {PORT_TAG} would lead nowhere once {optional} exits, since a Pod is ready only "
            "while all its containers run. Make it essential, or name it in another's dependsOn."
        )
    if ("tcp", port) in spec.fixed_ports:
        raise invalid(
            f"tags: {PORT_TAG} {port} is also the tasks' own host port. Leave hostPort out, "
            "or for the image `host` leave portMappings out and listen on $PORT."
        )
    if port != service.port and (obstacle := _obstacle(context, port)):
        raise invalid(f"tags: {PORT_TAG} {port} cannot be used: {obstacle}. Pick another port.")
    return replace(service, tags=tags, port=port)


def _never_restarted(spec: TaskSpec) -> str | None:
    """A container that is not essential, and in a Pod neither an init container nor a sidecar."""
    optional = (container.name for container in spec.containers if not container.essential)
    return next((name for name in optional if not spec.awaited_as(name)), None)


def _obstacle(context: Context, port: int) -> str | None:
    if context.runs_pods:
        return None  # each service has an address of its own
    if owner := context.state.service_ports.get(port):
        return f"the service {owner} has it"
    for ledger in context.state.all_registered():
        if ("tcp", port) in ledger.taken_ports:
            return f"it is taken on {ledger.instance.machine.name}"
    return (context.port_obstacle(port) or "").rstrip(".") or None
