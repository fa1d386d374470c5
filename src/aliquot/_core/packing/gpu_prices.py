"""The prices of holes and of idle GPUs."""

import math
from array import array

import numpy as np

from aliquot._core.packing import flow
from aliquot._core.packing.columns import Array
from aliquot._core.packing.forecast import Forecast, mean_by, merge
from aliquot._core.packing.prices import Holes
from aliquot._core.packing.survey import Supply

_MOST_SIZES = 24
_MOST_GRAINS = 8192
# The forecast as a multiple of the free room. One program's prices jump; a mean of three does not.
_SCALES = (0.9, 1.05, 1.2)
_PREMIUM = 2  # times the memory that a whole-GPU task can be expected to waste elsewhere
_GAIN_MIB = 0.001  # anything less is rounding


def price_gpus(
    forecast: Forecast, supply: Supply, card_mib: Array, largest_mib: int
) -> tuple[Holes | None, Array]:
    """Those of holes, and for each build what an idle GPU is worth to tasks that want it whole."""
    is_share, is_whole = forecast.share_mib > 0, forecast.gpus > 0
    whole_prices = np.zeros(forecast.allowed.shape[1])
    free_mib = supply.holes_mib @ supply.hole_counts + supply.idle_mib @ supply.idle_counts
    if not (free_mib and (demand_mib := forecast.demand_mib[is_share | is_whole].sum())):
        return None, whole_prices
    expected = forecast.counts * free_mib / demand_mib

    counts = expected[is_share]
    labels = merge(forecast.share_mib[is_share, None], np.zeros(len(counts)), _MOST_SIZES)
    sizes, *needs = (
        mean_by(labels, column[is_share], counts)
        for column in (forecast.share_mib, forecast.cpu_units, forecast.memory_mib)
    )
    # Requests for whole GPUs differ only in the builds that they accept.
    builds, kinds = np.unique(forecast.allowed[is_whole], axis=0, return_inverse=True)
    gpus = (expected * forecast.gpus)[is_whole]
    whole_mib = mean_by(kinds, (forecast.gpu_mib / np.maximum(forecast.gpus, 1))[is_whole], gpus)
    # Idle GPUs differ only in their size, and in the requests that accept them.
    takers = np.unique(builds.T, axis=0, return_inverse=True)[1][supply.idle_build]
    alike = merge(supply.idle_mib[:, None], takers, len(takers) + 1)
    sample = np.unique(alike, return_index=True)[1]
    market = flow.Market(
        sizes := sizes.round(),
        np.bincount(labels, counts),
        whole_mib,
        np.bincount(kinds, gpus),
        builds[:, supply.idle_build[sample]],
        supply.holes_mib,
        supply.hole_counts,
        supply.idle_mib[sample],
        np.bincount(alike, supply.idle_counts),
    )

    grain_mib = math.ceil(largest_mib / _MOST_GRAINS)
    grains, levels = np.ceil(sizes / grain_mib).astype(int), largest_mib // grain_mib + 1
    hole_prices, mean_profits = np.zeros(levels), np.zeros(len(sizes))
    for share_profits, whole_profits in flow.profits(market, _SCALES):
        hole_prices += _best_fillings(grains, share_profits[:, None], levels)[0] / len(_SCALES)
        mean_profits += share_profits / len(_SCALES)
        whole_prices += (whole_profits[:, None] * builds).max(axis=0, initial=0) / len(_SCALES)
    _, *hole_needs = _best_fillings(grains, np.column_stack([mean_profits, *needs]), levels)
    columns = (array("d", column.tobytes()) for column in (hole_prices, *hole_needs))
    whole_prices = np.maximum(whole_prices, hole_prices[card_mib // grain_mib])
    return Holes(grain_mib, *columns), whole_prices + _premiums(forecast, supply, card_mib)


def _best_fillings(sizes: Array, figures: Array, levels: int) -> Array:
    """For each level, the sums of the figures over the shares that gain most by the first."""
    best = np.zeros((figures.shape[1], levels))
    for size, figure in zip(sizes.tolist(), figures, strict=True):
        if size >= levels or figure[0] <= best[0, size] + _GAIN_MIB:
            continue
        # Twice as many copies each time, so that any number of them is a sum of these steps.
        while size < levels:
            more = best[:, :-size] + figure[:, None]
            np.copyto(best[:, size:], more, where=more[0] > best[0, size:] + _GAIN_MIB)
            size, figure = 2 * size, 2 * figure
    return best


def _premiums(forecast: Forecast, supply: Supply, card_mib: Array) -> Array:
    """What a small idle card saves a task that would otherwise take a larger one whole.

    The program sees this only once small cards are short on average, which is often too late.
    """
    is_whole = forecast.gpus > 0
    allowed = forecast.allowed[is_whole]
    idle = np.bincount(supply.idle_build, supply.idle_counts, len(card_mib))
    usual_mib = allowed @ (idle * card_mib) / np.maximum(allowed @ idle, 1)
    parts = forecast.demand_mib[is_whole] / forecast.demand_mib.sum()
    premiums: Array = _PREMIUM * parts @ (allowed * np.maximum(usual_mib[:, None] - card_mib, 0))
    return premiums
