"""How much each typical task's reach counts: more, the less room there is left for it."""

import numpy as np

from aliquot._core.packing import table as t
from aliquot._core.packing.columns import Array
from aliquot._core.packing.forecast import Forecast, mean_by, merge
from aliquot._core.packing.prices import Typical
from aliquot._core.packing.stock import Frame
from aliquot._core.packing.survey import Supply, Survey

_MOST_TYPICAL = 20
_WEIGHT, _WEIGHT_OF_GROUPS = 0.1, 0.015  # for a task of one GPU or less, and for one of several
_WEIGHT_OF_GROUPS_AT_TURNOVER = 0.04
_EASY_PRESSURE, _MOST_URGENCY = 0.75, 2.5  # pressure is what is needed over what is free
_SMALL_FLEET_GPUS = 200
_FEW_HOSTS, _WEIGHT_OF_THE_UNSEEN = 8, 0.1
_LEAST_ROOM = 0.03
_THRIFT = 3
_STEEPNESS = 1.3


def weigh(
    forecast: Forecast, supply: Supply, survey: Survey
) -> tuple[list[Typical], list[list[float]]]:
    """The typical tasks, and their weights on each build."""
    card_mib = survey.card_mib
    per_gib = np.array([forecast.cpu_units, forecast.memory_mib]) * 1024 / forecast.gpu_mib
    figures = np.column_stack([*per_gib, np.sqrt(forecast.gpu_mib)])
    # Tasks of 3 GPUs go with those of 4, so that the sizes are few.
    labels = merge(figures, np.frexp(np.maximum(0, 2 * forecast.gpus - 1))[1], _MOST_TYPICAL)
    cpu, memory, gpus, gpu_mib = (
        mean_by(labels, column, forecast.counts)
        for column in (forecast.cpu_units, forecast.memory_mib, forecast.gpus, forecast.gpu_mib)
    )
    gpus = gpus.round()
    typical = [
        Typical(max(1, one_cpu), max(1, one_memory), int(count), 0 if count else mib)
        for one_cpu, one_memory, count, mib in np.transpose([cpu, memory, gpus, gpu_mib]).tolist()
    ]

    stocks = supply.stocks
    free_mib = max(1, stocks[t.GPU_MIB] @ stocks[t.COUNT])
    room = np.zeros((len(typical), len(card_mib)))
    for row, task in enumerate(typical):
        fits = (stocks[t.CPU] >= cpu[row]) & (stocks[t.MEMORY] >= memory[row])
        reach = stocks[t.GPU_MIB]
        if task.gpus > 1:
            reach = stocks[t.IDLE] // task.gpus * task.gpus * card_mib[stocks[t.BUILD]]
        room[row] = np.bincount(stocks[t.BUILD], fits * reach * stocks[t.COUNT], len(card_mib))

    demand_mib = forecast.demand_mib
    # A kind of task that is expected only a few times may well come twice as often.
    expected = np.bincount(labels, forecast.counts) * free_mib / demand_mib.sum()
    parts = demand_mib / demand_mib.sum() * (1 + 1 / np.sqrt(expected[labels]))
    urgency = _urgency(forecast, stocks, free_mib)
    # On a small fleet the prices of holes say less, and reach has to say more.
    of_singles = _WEIGHT * urgency * (1 + _SMALL_FLEET_GPUS / survey.gpu_count)
    of_groups = (_WEIGHT_OF_GROUPS + _WEIGHT_OF_GROUPS_AT_TURNOVER * survey.turnover) * urgency**0.5
    parts *= np.where(forecast.gpus > 1, of_groups, of_singles)
    weights = np.zeros_like(room)
    for row in range(len(typical)):
        members = labels == row
        suited = forecast.allowed[members]
        if gpus[row]:
            # A whole GPU that is larger than it need be is a poor place.
            least_mib = forecast.gpu_mib[members] / forecast.gpus[members]
            suited = suited * (least_mib[:, None] / card_mib) ** _THRIFT
        its_room = np.maximum(suited @ room[row] / free_mib, _LEAST_ROOM)
        weights[row] = parts[members] / its_room**_STEEPNESS @ suited
    if unseen := _for_the_largest_hosts(survey.frames, stocks):
        return [*typical, unseen[0]], np.vstack([weights, unseen[1]]).T.tolist()
    return typical, weights.T.tolist()


def _for_the_largest_hosts(frames: list[Frame], stocks: Array) -> tuple[Typical, Array] | None:
    """A task that only a few hosts could take may come unannounced, so those are opened last."""
    nodes = np.bincount(stocks[t.BUILD], stocks[t.COUNT], len(frames))
    present = [frame for frame, count in zip(frames, nodes, strict=True) if count]
    top = max(present, key=lambda frame: (frame.gpus, frame.card_mib, frame.cpu_units))
    alike = (f.cpu_units for f in present if (f.gpus, f.card_mib) == (top.gpus, top.card_mib))
    next_cpu_units = max((units for units in alike if units < top.cpu_units), default=0)
    is_top = np.array([frame == top for frame in frames])
    if not next_cpu_units or top.gpus < 2 or nodes @ is_top > _FEW_HOSTS:
        return None
    return Typical(next_cpu_units, 1, top.gpus, 0), _WEIGHT_OF_THE_UNSEEN * is_top


def _urgency(forecast: Forecast, stocks: Array, free_mib: int) -> float:
    """More than 1 where CPU or memory may run out before the GPUs do."""
    needed = forecast.host_needs * free_mib / forecast.demand_mib.sum()
    free = stocks[[t.CPU, t.MEMORY]].astype(float) @ stocks[t.COUNT]
    pressure = float((needed / np.maximum(free, 1)).max())
    return min(max(1, pressure / _EASY_PRESSURE) ** 4, _MOST_URGENCY)
