"""Which of the places where a task fits it should take."""

from collections.abc import Sequence
from typing import Protocol

from aliquot._core import slicing
from aliquot._core.gpu_fit import Option
from aliquot._core.spec import TaskSpec


class Policy(Protocol):
    def choose(self, spec: TaskSpec, options: Sequence[Option]) -> Option:
        """Pick one of the options. There is at least one, and all of them fit."""


class BestFit:
    """The tightest GPU, then the fullest instance, so that large holes stay large."""

    def choose(self, spec: TaskSpec, options: Sequence[Option]) -> Option:
        def slack(option: Option) -> tuple[int, ...]:
            ledger = option.ledger
            devices = ledger.machine.offered_devices
            return (
                sum(map(ledger.free_mib, option.devices)),
                sum(map(ledger.free_mib, devices)) + slicing.uncut_mib(ledger),
                ledger.free_memory_mib,
                ledger.free_cpu_units,
            )

        return min(options, key=slack)
