"""How much of a fleet's free GPU memory a typical task of the workload could use."""

from collections import Counter
from functools import lru_cache

import numpy as np

from aliquot._core.geometry import Geometry, Layout, Position, in_order
from aliquot._core.machine import MAX_SHARERS_PER_CARD, MigCard
from aliquot._planner.needs import Need
from aliquot._planner.rig import Spot
from aliquot._planner.scenario import Scenario

_MOST_SHAPES = 512
_CELLS_AT_ONCE = 2**20
# The columns of a card's room: its largest share, whether it is idle, then slices by profile.
_SHARE, _WHOLE, _SLICES = 0, 1, 2


class WasteGauge:
    """Follows the placements of a fill. A reading revisits only the nodes that have changed."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        hosts, typical = scenario.hosts, _typical(scenario)
        self._profiles = sorted({ask.profile for ask in typical if ask.profile})
        self._weights = np.array(list(typical.values())) / max(1, typical.total())
        self._asks = np.array([(a.cpu_milli, a.memory_mib, a.gpus) for a in typical]).reshape(-1, 3)
        self._columns = np.array(list(map(self._column, typical)), dtype=int)
        self._least = np.array([ask.share or 1 for ask in typical])
        kinds = {kind: row for row, kind in enumerate({host.kind for host in hosts})}
        self._accepted = np.array([[a.accepts(kind) for a in typical] for kind in kinds], bool)
        self._kinds = np.array([kinds[host.kind] for host in hosts])
        self._left = np.array([(h.machine.cpu_units, h.machine.memory_mib) for h in hosts])
        width = max(host.node.gpus for host in hosts)
        self._free = np.zeros((len(hosts), width))
        self._room = np.zeros((len(hosts), width, _SLICES + len(self._profiles)), dtype=int)
        self._sharers = Counter[tuple[int, int]]()
        # By card and position: the MiB and the sharers that a slice can still take.
        self._slices: dict[tuple[int, int], dict[Position, tuple[int, int]]] = {}
        for node, host in enumerate(hosts):
            if host.kind:
                self._free[node, : host.node.gpus] = host.kind.size
                self._room[node, : len(host.machine.devices), :_SLICES] = host.kind.size, 1
                for card in host.machine.mig_cards:
                    self._survey(node, card, {})
        self._by_node = np.zeros((len(hosts), 2))
        self._changed = set(range(len(hosts)))

    def _column(self, ask: Need) -> int:
        if ask.profile:
            return _SLICES + self._profiles.index(ask.profile)
        return _SHARE if ask.share else _WHOLE

    def book(self, row: int, spot: Spot) -> None:
        ask, node = self._scenario.shapes[row].ask, spot.node
        host = self._scenario.hosts[node]
        self._changed.add(node)
        self._left[node, 0] -= ask.cpu_milli
        self._left[node, 1] -= ask.memory_mib
        for number, index in enumerate(spot.cards):
            self._free[node, index] -= ask.size_on(host.kind)
            if spot.positions:
                self._book_slice(node, host.machine.mig_cards[index], spot.positions[number], ask)
                continue
            self._sharers[node, index] += 1
            is_open = self._sharers[node, index] < MAX_SHARERS_PER_CARD
            self._room[node, index, :_SLICES] = self._free[node, index] * is_open, 0

    def _book_slice(self, node: int, card: MigCard, position: Position, ask: Need) -> None:
        slices = self._slices.setdefault((node, card.index), {})
        new = card.device(None, position.profile, position.start)
        mib, sharers = slices.get(position, (new.memory_mib or 0, new.max_sharers))
        slices[position] = (mib - ask.share, sharers - 1) if ask.share else (0, 0)
        self._survey(node, card, slices)

    def _survey(self, node: int, card: MigCard, slices: dict[Position, tuple[int, int]]) -> None:
        assert card.geometry
        layout = in_order(slices)
        more = {name: _more_of(card.geometry, layout, name) for name in card.geometry.names}
        shares = [mib for mib, sharers in slices.values() if sharers]
        shares += (
            p.memory_mib - card.held_back_mib for p in card.geometry.profiles if more[p.name]
        )
        counts = (more.get(name, 0) for name in self._profiles)
        self._room[node, card.index] = max(shares, default=0), 0, *counts

    def read(self) -> tuple[float, float]:
        """The usable and the stranded amount. All else that is not allocated is fragmented."""
        changed, self._changed = sorted(self._changed), set()
        step = max(1, _CELLS_AT_ONCE // (self._free.shape[1] * max(1, len(self._weights))))
        for start in range(0, len(changed), step):
            self._revisit(changed[start : start + step])
        usable, stranded = self._by_node.sum(axis=0)
        return float(usable), float(stranded)

    def _revisit(self, nodes: list[int]) -> None:
        free, left = self._free[nodes], self._left[nodes]
        cpu_milli, memory_mib, gpus = self._asks.T
        hosted = self._accepted[self._kinds[nodes]]  # node, shape
        hosted &= (left[:, :1] >= cpu_milli) & (left[:, 1:] >= memory_mib)
        pieces = self._room[nodes][:, :, self._columns] // self._least  # node, card, shape
        fits = hosted & (pieces.sum(axis=1) >= gpus)
        usable = np.einsum("nc,ncs->ns", free, pieces > 0) * fits
        self._by_node[nodes, 0] = (usable * self._weights).sum(axis=1)
        self._by_node[nodes, 1] = (~hosted * self._weights).sum(axis=1) * free.sum(axis=1)


def _typical(scenario: Scenario) -> Counter[Need]:
    """The GPU tasks that could run at all, or an even sample of them if they are too varied."""
    asks = [shape.ask for shape in scenario.shapes if shape.ask.gpus and shape.is_placeable]
    if len(counts := Counter(asks)) <= _MOST_SHAPES:
        return counts
    asks.sort(key=lambda ask: (ask.gpus, ask.share, ask.cpu_milli, ask.memory_mib))
    return Counter(asks[(2 * n + 1) * len(asks) // (2 * _MOST_SHAPES)] for n in range(_MOST_SHAPES))


@lru_cache(maxsize=4096)
def _more_of(geometry: Geometry, layout: Layout, profile: str) -> int:
    for position in geometry.open_positions(layout):
        if position.profile == profile:
            return 1 + _more_of(geometry, in_order((*layout, position)), profile)
    return 0
