"""Fragmentation gradient descent: the place where the expected fragment grows least.

A node's fragment for a task is the free GPU memory that the task could not use. The paper knows
shares in thousandths of a card; here they are in MiB, and a card in MIG mode is one GPU.
"""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from aliquot._core import constraints
from aliquot._core.fleet import Fleet
from aliquot._core.machine import Machine
from aliquot._core.packing import openings
from aliquot._core.packing import table as t
from aliquot._core.packing.ask import Ask, ask_of
from aliquot._core.packing.columns import Array
from aliquot._core.packing.move import Move
from aliquot._core.packing.stock import Build, Piece, Stock
from aliquot._core.packing.table import Table
from aliquot._core.policy import Lead
from aliquot._core.spec import TaskSpec
from aliquot._planner.baselines.cards import card_sizes

_COVERED = 0.95
_MOST_SHAPES = 400  # beyond this, shares and CPU are rounded until the shapes are fewer


def _typical(asks: list[Ask], card_mib: float) -> list[tuple[Ask, int]]:
    """The commonest shapes, until they cover most tasks. Host memory plays no part."""
    steps = [(1, 1), *((max(1, int(card_mib * part)), 1000) for part in (0.01, 0.02, 0.05))]
    for mib, cpu in steps:
        counts = Counter(
            ask._replace(
                cpu_units=ask.cpu_units // cpu * cpu,
                memory_mib=0,
                share_mib=-(-ask.share_mib // mib) * mib,
            )
            for ask in asks
        ).most_common()
        covered = np.cumsum([count for _, count in counts])
        counts = counts[: int(np.searchsorted(covered, _COVERED * len(asks))) + 1]
        if len(counts) <= _MOST_SHAPES:
            break
    return counts


class Fgd:
    def __init__(self, workload: Sequence[TaskSpec], machines: Sequence[Machine]) -> None:
        self._card_mib = statistics.fmean(mib for one in machines for mib in card_sizes(one))
        geometries = {card.geometry for one in machines for card in one.mig_cards if card.geometry}
        slice_mib = {p.name: p.memory_mib for geometry in geometries for p in geometry.profiles}
        typical = _typical(list(map(ask_of, workload)), self._card_mib)
        total = sum(count for _, count in typical)
        # A task with no GPU can use none, so its fragment is all that is free, wherever it goes.
        self._asks = asks = [ask for ask, _ in typical if ask.needs_gpu]
        self._parts = np.array([count / total for ask, count in typical if ask.needs_gpu])
        self._cpu = np.array([ask.cpu_units for ask in asks])
        self._gpus = np.array([ask.gpus for ask in asks])
        self._sizes = np.array(
            [ask.share_mib or slice_mib.get(ask.profile or "", np.inf) for ask in asks]
        )
        self._is_whole = self._gpus > 0
        self._weights: dict[Build, Array] = {}
        self._usable = np.zeros((0, len(asks)))  # for each stock of the table, and each shape
        self._expected = np.zeros(0)

    def _weights_on(self, build: Build) -> Array:
        if build not in self._weights:
            attributes = dict(build.attributes)
            accepted = [constraints.met_by(ask.expressions, attributes) for ask in self._asks]
            self._weights[build] = self._parts * accepted
        return self._weights[build]

    def _usable_of(self, pieces: Sequence[Piece]) -> Array:
        free = np.array([piece.free_mib for piece in pieces], float)
        idle_mib = sum(piece.free_mib for piece in pieces if piece.is_idle_gpu)
        usable: Array = free @ (free[:, None] >= self._sizes) + idle_mib * self._is_whole
        return usable

    def _expected_of(self, usable: Array, weights: Array, cpu: Array, idle: Array) -> Array:
        """What a typical task could use, which is the free memory less the fragment."""
        fits = (cpu[..., None] >= self._cpu) & (idle[..., None] >= self._gpus)
        expected: Array = np.einsum("...k,...k->...", usable * fits, weights)
        return expected

    def _cost(self, gpu_mib: Array, lost: Array) -> Array:
        """The floor matters: its ties act as first fit, and without it FGD loses a point."""
        shrinkage = np.round((gpu_mib - lost) / self._card_mib, 12)
        cost: Array = -np.floor(100 / (1 + np.exp(-shrinkage)))
        return cost

    def costs(self, ask: Ask, stock: Stock, moves: Sequence[Move]) -> list[float]:
        weights, usable = self._weights_on(stock.build), self._usable_of(stock.pieces)
        distinct = list(dict.fromkeys(moves))
        changes = (self._usable_of(move.left) - self._usable_of(move.taken) for move in distinct)
        expected = self._expected_of(
            np.array([usable, *(usable + change for change in changes)]),
            weights,
            stock.cpu_units - np.array([0, *[ask.cpu_units] * len(distinct)]),
            stock.idle_gpus - np.array([0, *(move.idle_gpus for move in distinct)]),
        )
        gpu_mib = np.array([move.gpu_mib for move in distinct])
        costs = self._cost(gpu_mib, expected[0] - expected[1:]).tolist()
        return [costs[distinct.index(move)] for move in moves]

    def leads(self, ask: Ask, table: Table) -> Iterator[Lead]:
        self._catch_up(table)
        return openings.leads(table, ask, lambda found: self._ranked(ask, table, found))

    def _catch_up(self, table: Table) -> None:
        if (missing := len(table.stocks) - len(self._expected)) > 0:
            self._usable = np.pad(self._usable, ((0, missing + 64), (0, 0)))
            self._expected = np.pad(self._expected, (0, missing + 64))
        for row in table.new_rows:
            stock = table.groups[row].stock
            usable = self._usable[row] = self._usable_of(stock.pieces)
            cpu, idle = np.array(stock.cpu_units), np.array(stock.idle_gpus)
            weights = self._weights_on(stock.build)
            self._expected[row] = self._expected_of(usable, weights, cpu, idle)
        table.new_rows.clear()

    def _ranked(self, ask: Ask, table: Table, found: openings.Openings) -> Iterator[Lead]:
        rows = found.stock
        cpu, idle, build = (table.stocks[column].take(rows) for column in (t.CPU, t.IDLE, t.BUILD))
        usable = self._usable[rows]
        if found.copies:
            taken = found.taken_mib[:, None]
            counted = (taken >= self._sizes) | (found.is_idle_gpu[:, None] & self._is_whole)
            usable -= taken * found.copies * counted
        for left in (found.hole_mib, found.card_mib):
            if left.any():
                usable += left[:, None] * (left[:, None] >= self._sizes)
        weights = np.array([self._weights_on(one) for one in table.builds])[build]
        idle -= found.is_idle_gpu * found.copies
        after = self._expected_of(usable, weights, cpu - ask.cpu_units, idle)
        costs = self._cost(found.gpu_mib, self._expected[rows] - after)
        return openings.lowest_first(table, rows, costs)

    def note(self, ask: Ask, fleet: Fleet, *, is_refused: bool) -> None:
        """It has seen the whole workload already."""
