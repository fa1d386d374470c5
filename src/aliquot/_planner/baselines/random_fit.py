"""Any node that has room, and then any of its GPUs."""

from collections.abc import Iterator, Sequence

import numpy as np

from aliquot._core.fleet import Fleet
from aliquot._core.packing import openings
from aliquot._core.packing import table as t
from aliquot._core.packing.ask import Ask
from aliquot._core.packing.move import Move
from aliquot._core.packing.stock import Stock
from aliquot._core.packing.table import Table
from aliquot._core.policy import Lead


class RandomFit:
    def __init__(self, seed: int) -> None:
        self._chance = np.random.default_rng([seed, 1])  # not the stream that shuffled the tasks

    def costs(self, ask: Ask, stock: Stock, moves: Sequence[Move]) -> list[float]:
        return [-self._chance.random() for _ in moves]

    def leads(self, ask: Ask, table: Table) -> Iterator[Lead]:
        rows = openings.rows_with_room(table, ask)
        counts = table.stocks[t.COUNT][rows]
        ends = np.cumsum(counts)
        for draw in self._lots(int(counts.sum())):
            index = np.searchsorted(ends, draw, "right")
            number = table.groups[int(rows[index])].members[draw - ends[index]]
            yield Lead(0, table.ledgers[number])

    def _lots(self, count: int) -> Iterator[int]:
        """The first nearly always has room, so the rest are shuffled only if it has not."""
        if count:
            yield int(self._chance.integers(count))
            yield from self._chance.permutation(count).tolist()

    def note(self, ask: Ask, fleet: Fleet, *, is_refused: bool) -> None:
        """It learns nothing."""
