"""Brings the stored instances in line with the machines that the backend has."""

from msgspec.structs import replace

from aliquot._control.journal import Journal, now
from aliquot._core.base import AliquotError, Frozen
from aliquot._core.machine import Machine
from aliquot._core.records import Cluster, Instance
from aliquot._core.scheduler import Scheduler

DEFAULT_CLUSTER = "default"


class Home(Frozen, frozen=True):
    """Where a server's machines register, and with which version."""

    cluster: str
    version: str


def refuse_other_mode(journal: Journal, *, dry_run: bool) -> None:
    """A dry run's tasks must never really start, and real ones must never be lost track of."""
    state = journal.state
    others = [one for one in state.ledgers.values() if one.instance.machine.dry_run != dry_run]
    tasks, services = sum(len(one.tasks) for one in others), 0
    if any(one.instance.is_registered for one in others) or len(others) == len(state.ledgers):
        tasks += sum(1 for _ in state.waitlist.tasks())
        services = sum(not service.ended_at for service in state.services.values())
    if tasks or services:
        left = f"{tasks} unfinished task(s)" + (f" and {services} service(s)" if services else "")
        raise AliquotError(
            f"This state directory has {left} from a server "
            f"started {'without' if dry_run else 'with'} --dry-run. "
            "Start it that way and stop them, or use another --state-dir."
        )


def register(
    journal: Journal, scheduler: Scheduler, machines: dict[str, Machine], home: Home
) -> None:
    state = journal.state
    for name in {DEFAULT_CLUSTER, home.cluster}:
        if name not in state.clusters or state.clusters[name].deleted_at:
            journal.put(Cluster(name))
    dry_run = any(machine.dry_run for machine in machines.values())
    for ledger in [one for one in state.ledgers.values() if one.instance.status != "deregistered"]:
        if ledger.instance.id not in machines and (ledger.instance.self_registered or not dry_run):
            scheduler.deregister(ledger)
    for instance_id, machine in machines.items():
        enrol(journal, scheduler, instance_id, machine, home)


def enrol(
    journal: Journal, scheduler: Scheduler, instance_id: str, machine: Machine, home: Home
) -> None:
    ledger, cluster = (
        journal.state.ledgers.get(instance_id),
        journal.state.clusters.get(home.cluster),
    )
    known = ledger.instance if ledger else Instance(instance_id, home.cluster, machine, now())
    status = known.status if known.is_registered else "active"
    current = replace(
        known,
        cluster=home.cluster,
        machine=machine,
        status=status if cluster and not cluster.deleted_at else "homeless",
        agent_version=home.version,
        deregistered_at=None,
    )
    if ledger is None:
        journal.put(current)
    elif current != known:
        scheduler.revise(current)
