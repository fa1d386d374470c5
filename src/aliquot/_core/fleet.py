"""The registered instances of one cluster."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import count
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from aliquot._core.ledger import Ledger

if TYPE_CHECKING:
    from aliquot._core.packing.table import Table

# Each is asked in the place of a real ledger. None leaves that one out.
StandIns = Mapping[Ledger, Ledger | None]
NO_STAND_INS: StandIns = MappingProxyType({})
T = TypeVar("T")
_SPARE_BUILDS = 64
_MOST_TO_ASK_IN_TURN = 3  # beyond this many instances, the table is quicker


class Fleet:
    def __init__(self, cluster: str) -> None:
        self.cluster = cluster
        self.gpu_count = 0
        self.departures = 0  # tasks that have ended here, ever
        self._numbering = count()
        self._numbers: dict[Ledger, int] = {}
        self._gpu_counts: dict[Ledger, int] = {}
        self._listed: tuple[Ledger, ...] | None = ()
        self._changed: dict[int, Ledger | None] = {}  # since the table was last read
        self._table: Table | None = None
        self._derived: dict[object, Any] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def __contains__(self, ledger: object) -> bool:
        return ledger in self._numbers

    def __iter__(self) -> Iterator[Ledger]:
        """Instances may join and leave meanwhile."""
        if self._listed is None:
            self._listed = tuple(self._numbers)
        return iter(self._listed)

    def put(self, ledger: Ledger) -> None:
        if ledger not in self._numbers:
            number = self._numbers[ledger] = next(self._numbering)
            self._listed = None
            ledger.on_change = partial(self._changed.__setitem__, number, ledger)
            ledger.on_change()
        self._derived.clear()
        machine = ledger.instance.machine
        cards = sum(not device.slice for device in machine.devices) + len(machine.mig_cards)
        self.gpu_count += cards - self._gpu_counts.get(ledger, 0)
        self._gpu_counts[ledger] = cards

    def remove(self, ledger: Ledger) -> None:
        if ledger in self._numbers:
            self._changed[self._numbers.pop(ledger)] = None
            self._listed, ledger.on_change = None, None
            self.gpu_count -= self._gpu_counts.pop(ledger)
            self._derived.clear()

    def derived_from_instances(self, derive: Callable[["Fleet"], T]) -> T:
        """What the function gives, kept until an instance joins, leaves or changes."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        return cast("T", self._derived[derive])

    @property
    def is_large(self) -> bool:
        return len(self._numbers) > _MOST_TO_ASK_IN_TURN

    def table(self) -> "Table":
        """Up to date. It is built at first need, so that a lone machine never loads NumPy."""
        # A table never forgets a build, so it is made anew once most of them must be gone.
        if self._table is None or len(self._table.builds) > 2 * len(self) + _SPARE_BUILDS:
            from aliquot._core.packing.table import Table

            self._table = Table(self.cluster)
            self._changed.update((number, ledger) for ledger, number in self._numbers.items())
        for number, ledger in self._changed.items():
            if ledger is None:
                self._table.remove(number)
            else:
                self._table.put(number, ledger)
        self._changed.clear()
        return self._table


def table_of(ledgers: Collection[Ledger]) -> "Table | None":
    """If they are to be searched through one."""
    return ledgers.table() if isinstance(ledgers, Fleet) and ledgers.is_large else None


def unlisted(ledgers: Collection[Ledger], stand_ins: StandIns) -> list[Ledger]:
    """Those that have to be asked in turn, because no table speaks for them."""
    if isinstance(ledgers, Fleet) and ledgers.is_large:
        return list(filter(None, stand_ins.values()))
    return list(filter(None, (stand_ins.get(ledger, ledger) for ledger in ledgers)))
