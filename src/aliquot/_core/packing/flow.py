"""The linear program behind the prices of holes.

A share moves a GPU from one level of free memory to a lower one. The program places as much of the
expected demand as the GPUs at each level allow. A task's profit is its size less the dual of its
count: nothing if all such tasks are placed anyway, and its whole size if some will be left over.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import highspy
import numpy as np

from aliquot._core.packing.columns import Array

_EVEN_LEVELS = 100
_TRICKLE = 0.001  # GPUs at every level, so that each has a price
_PRIMAL_SIMPLEX = 4  # placing nothing is feasible, which makes it five times as quick as the dual


class Market(NamedTuple):
    share_mib: Array  # each size of share,
    share_counts: Array  # and how many are expected
    whole_mib: Array  # each kind of request for whole GPUs: its worth,
    whole_counts: Array  # how many GPUs are expected,
    accepts: Array  # and the kinds of idle GPU that it accepts
    holes_mib: Array
    hole_counts: Array
    idle_mib: Array
    idle_counts: Array


def profits(market: Market, scales: Sequence[float]) -> Iterator[tuple[Array, Array]]:
    """Those of the shares and those of the whole GPUs, with the demand at each scale."""
    sizes, idle_mib = market.share_mib, market.idle_mib
    top = max(market.holes_mib.max(initial=0), idle_mib.max(initial=0))
    # Between levels memory is rounded down, so the sizes that matter most are levels themselves.
    beside_one = (np.unique(idle_mib)[-8:, None] - sizes).ravel()
    even = np.linspace(0, top, _EVEN_LEVELS + 1).round()
    levels = np.unique(np.concatenate([even, sizes, idle_mib, beside_one]).clip(0, top))

    def level_of(free_mib: Array) -> Array:
        return np.searchsorted(levels, free_mib, "right") - 1

    first_idle, first_share, first_whole = np.cumsum([len(levels), len(idle_mib), len(sizes)])
    holes = np.bincount(level_of(market.holes_mib), market.hole_counts, len(levels))
    supply = np.concatenate([holes, market.idle_counts]) + _TRICKLE
    expected = np.concatenate([market.share_counts, market.whole_counts])
    solver = _solver(limits := np.concatenate([supply, expected]))
    level, size = np.nonzero(levels[:, None] >= sizes)
    rows = [level, level_of(levels[level] - sizes[size]), first_share + size]
    _add_columns(solver, sizes[size], rows, [1, -1, 1])
    opened = [first_idle + np.arange(len(idle_mib)), level_of(idle_mib)]
    _add_columns(solver, np.zeros(len(idle_mib)), opened, [1, -1])
    whole, idle = np.nonzero(market.accepts)
    _add_columns(solver, market.whole_mib[whole], [first_idle + idle, first_whole + whole], [1, 1])

    demand_rows = np.arange(first_share, first_share + len(expected), dtype=np.int32)
    for scale in scales:
        for row, count in zip(demand_rows.tolist(), (expected * scale).tolist(), strict=True):
            solver.changeRowBounds(row, -np.inf, count)
        solver.run()
        # With nothing that could be placed there is no program, and no count is a limit.
        solution = solver.getSolution()
        duals = -np.array(solution.row_dual) if solution.dual_valid else np.zeros(len(limits))
        yield sizes - duals[first_share:first_whole], market.whole_mib - duals[first_whole:]


def _solver(limits: Array) -> highspy.Highs:
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("presolve", "off")
    solver.setOptionValue("threads", 1)
    solver.setOptionValue("simplex_strategy", _PRIMAL_SIMPLEX)
    count, no_entries = len(limits), np.zeros(0, np.int32)
    starts = np.zeros(count, np.int32)
    solver.addRows(count, np.full(count, -np.inf), limits, 0, starts, no_entries, np.zeros(0))
    return solver


def _add_columns(solver: highspy.Highs, gains: Array, rows: list[Array], signs: list[int]) -> None:
    count, entries = len(gains), np.column_stack(rows).ravel().astype(np.int32)
    starts = np.arange(0, len(entries), len(signs), dtype=np.int32)
    bounds = np.zeros(count), np.full(count, np.inf)
    values = np.tile(np.array(signs, float), count)
    solver.addCols(count, -gains.astype(float), *bounds, len(entries), starts, entries, values)
