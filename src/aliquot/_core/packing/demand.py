"""What has been asked of a cluster lately."""

from collections import Counter, deque

from aliquot._core.packing.ask import Ask

MOST_ARRIVALS = 20_000
_LEAST_ARRIVALS = 1000
_ARRIVALS_PER_GPU = 4  # enough to fill the fleet a few times over
_MOST_SHAPES = 1024


class Demand:
    def __init__(self) -> None:
        self.counts = Counter[Ask]()
        self._recent = deque[Ask]()
        self._refused: set[Ask] = set()  # since a task was last accepted

    def __len__(self) -> int:
        return len(self._recent)

    def add(self, ask: Ask, gpu_count: int, *, is_refused: bool = False) -> bool:
        """Returns whether it counted. A client that keeps trying one task does not."""
        if not is_refused:
            self._refused.clear()
        elif ask in self._refused or len(self._refused) >= _MOST_SHAPES:
            return False
        else:
            self._refused.add(ask)
        self._recent.append(ask)
        self.counts[ask] += 1
        most = min(MOST_ARRIVALS, max(_LEAST_ARRIVALS, _ARRIVALS_PER_GPU * gpu_count))
        while len(self._recent) > most or len(self.counts) > _MOST_SHAPES:
            oldest = self._recent.popleft()
            self.counts[oldest] -= 1
            if not self.counts[oldest]:
                del self.counts[oldest]
        return True
