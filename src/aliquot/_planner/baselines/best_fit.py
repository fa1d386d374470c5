"""The node that is left with the least CPU and GPU, and then its tightest GPU."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from aliquot._core.fleet import Fleet
from aliquot._core.machine import Machine
from aliquot._core.packing import openings
from aliquot._core.packing import table as t
from aliquot._core.packing.ask import Ask
from aliquot._core.packing.move import Move
from aliquot._core.packing.stock import Stock
from aliquot._core.packing.table import Table
from aliquot._core.policy import Lead
from aliquot._planner.baselines.cards import card_sizes


class BestFit:
    def __init__(self, machines: Sequence[Machine]) -> None:
        """The paper scales by 128 cores and 8 GPUs, which are the most that its nodes have."""
        self._most_cpu = max(1, *(machine.cpu_units for machine in machines))
        self._most_gpu = max(1, *(sum(card_sizes(machine)) for machine in machines))

    def _cost(self, cpu_left: Any, gpu_left: Any) -> Any:
        """In whole points of 100, as Kubernetes scores, so many nodes tie."""
        return -np.floor(100 * (1 - cpu_left / self._most_cpu / 2 - gpu_left / self._most_gpu / 2))

    def costs(self, ask: Ask, stock: Stock, moves: Sequence[Move]) -> list[float]:
        cpu_left = stock.cpu_units - ask.cpu_units
        tightness = [
            (self._cost(cpu_left, stock.gpu_mib - move.gpu_mib), [p.free_mib for p in move.taken])
            for move in moves
        ]
        best = min(tightness)
        return [float(best[0]) + (one != best) for one in tightness]

    def leads(self, ask: Ask, table: Table) -> Iterator[Lead]:
        def rank(found: openings.Openings) -> Iterator[Lead]:
            cpu_left = table.stocks[t.CPU].take(found.stock) - ask.cpu_units
            gpu_left = table.stocks[t.GPU_MIB].take(found.stock) - found.gpu_mib
            return openings.lowest_first(table, found.stock, self._cost(cpu_left, gpu_left))

        return openings.leads(table, ask, rank)

    def note(self, ask: Ask, fleet: Fleet, *, is_refused: bool) -> None:
        """It learns nothing."""
