"""The API's operations without a server around them."""

from aliquot._control import registration
from aliquot._control.journal import Journal
from aliquot._control.scheduler import Scheduler
from aliquot._core.catalogue import parse_simulation
from aliquot._core.policy import BestFit
from aliquot._dryrun.backend import imaginary_machine
from aliquot._ecs.context import Context, DryRunTemplate
from aliquot._gpu.simulation import Simulation

INSTANCE_ID = "a" * 32


def dry_run_context(store):
    """One instance with two L4. Nothing is committed until the journal is run."""
    gpus = Simulation(parse_simulation("2xL4"))
    machine = imaginary_machine("one", gpus, "single", sharing=True)
    journal = Journal(store)
    scheduler = Scheduler(journal, BestFit())
    registration.register(journal, scheduler, {INSTANCE_ID: machine}, "default")
    return Context(journal, scheduler, "0", DryRunTemplate(machine, gpus))
