"""The reach of the typical tasks, as `valuation` defines it, on many instances at once."""

import numpy as np

from aliquot._core.packing.columns import Array
from aliquot._core.packing.prices import Prices
from aliquot._core.packing.valuation import PACKING, PACKING_OF_GROUPS

_AT_ONCE = 640  # instances, so that the work stays in the processor's cache
_JUST_OVER_ONE = 1 + 2**-50  # a number times its reciprocal may round to less than 1


class ArrayReach:
    """Its arrays have a row for each typical task, those of one GPU or less first."""

    def __init__(self, prices: Prices, card_mib: Array) -> None:
        typical = np.array(prices.typical, float).reshape(-1, 4)
        weights = np.zeros((len(typical), len(card_mib)))
        weights[:, : len(prices.weights)] = np.transpose(prices.weights)
        order = np.argsort(typical[:, 2] > 1, kind="stable")
        cpu_units, memory_mib, gpus, part_mib = typical[order].T[:, :, None]
        self._per_cpu, self._per_memory = _JUST_OVER_ONE / cpu_units, _JUST_OVER_ONE / memory_mib
        self._singles = singles = int((gpus <= 1).sum())
        self._gpus = gpus[singles:]
        # Reach counts MiB for the single ones, and groups of GPUs for the others.
        self._per_copy = PACKING * np.where(part_mib > 0, part_mib, card_mib)
        self._per_copy[singles:] = PACKING_OF_GROUPS
        self._cards_differ = len(set(card_mib.tolist())) > 1
        self._weights = weights[order]
        self._weights[singles:] *= self._gpus * card_mib
        self._per_idle_gpu = (self._weights[singles:] / self._gpus).sum(axis=0)
        # For CPU and for memory: what the single ones need, in order, and their weights so far.
        self._ladders = []
        for needs in (cpu_units[:singles, 0], memory_mib[:singles, 0]):
            sums = np.cumsum(self._weights[needs.argsort()], axis=0)
            self._ladders.append((np.sort(needs)[:, None], np.pad(sums, ((1, 0), (0, 0))).ravel()))

    def at_most(self, build: Array, holdings: Array) -> Array:
        """As if every task that fits once had CPU and memory to spare. Far quicker than `of`."""
        per_mib = []
        for free, (needs, sums) in zip(holdings, self._ladders, strict=False):
            fitting = (free >= needs).view(np.int8).sum(axis=0, dtype=np.int8)
            per_mib.append(sums.take(fitting * np.intp(len(self._per_idle_gpu)) + build))
        most: Array = np.minimum(*per_mib) * holdings[2]
        most += self._per_idle_gpu.take(build) * holdings[3]
        return most

    def of(self, build: Array, holdings: Array) -> Array:
        """`holdings` has rows of CPU, memory, GPU memory and idle GPUs."""
        if len(build) > _AT_ONCE:
            parts = (slice(at, at + _AT_ONCE) for at in range(0, len(build), _AT_ONCE))
            return np.concatenate([self.of(build[part], holdings[:, part]) for part in parts])
        cpu_units, memory_mib, gpu_mib, idle = holdings
        copies = cpu_units * self._per_cpu
        np.minimum(copies, memory_mib * self._per_memory, out=copies)
        copies *= copies >= 1
        per_copy = self._per_copy
        copies *= per_copy.take(build, axis=1) if self._cards_differ else per_copy[:, :1]
        singles, groups = copies[: self._singles], copies[self._singles :]
        np.minimum(singles, gpu_mib, out=singles)
        np.minimum(groups, np.floor(idle / self._gpus), out=groups)
        reach: Array = np.einsum("kn,kn->n", copies, self._weights.take(build, axis=1))
        return reach
