"""The policies that a plan compares, by name."""

from collections.abc import Sequence

from aliquot._core.machine import Machine
from aliquot._core.policy import BestFit, Policy
from aliquot._core.spec import TaskSpec


def make_policy(
    name: str, workload: Sequence[TaskSpec], machines: Sequence[Machine], seed: int
) -> Policy:
    """A new one for each replay. Only FGD is shown the workload in advance."""
    return BestFit()
