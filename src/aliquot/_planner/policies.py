"""The policies that a plan compares, by name."""

from collections.abc import Sequence

from aliquot._core.machine import Machine
from aliquot._core.packing.priced import Priced
from aliquot._core.policy import Policy
from aliquot._core.spec import TaskSpec
from aliquot._planner.baselines.best_fit import BestFit
from aliquot._planner.baselines.fgd import Fgd
from aliquot._planner.baselines.random_fit import RandomFit


def make_policy(
    name: str, workload: Sequence[TaskSpec], machines: Sequence[Machine], seed: int
) -> Policy:
    """A new one for each replay. Only FGD is shown the workload in advance."""
    match name:
        case "aliquot":
            return Priced()
        case "fgd":
            return Fgd(workload, machines)
        case "best-fit":
            return BestFit(machines)
        case "random":
            return RandomFit(seed)
    raise ValueError(f"no policy is called {name!r}")
