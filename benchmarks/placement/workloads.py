"""Synthetic fleets and workloads. Each seed gives another catalogue of models to serve."""

import numpy as np

from aliquot._planner.conversion import card_mib
from aliquot._planner.records import Job, Node

_GIB = 1024


def machines(count: int, gpus: int, model: str, cores: int, *, mig: bool = False) -> list[Node]:
    memory_mib = 5 * _GIB * cores
    return [
        Node(f"{model}-{gpus}-{n}", 1000 * cores, memory_mib, gpus, model, card_mib(model), mig)
        for n in range(count)
    ]


def mixed_fleet() -> list[Node]:
    return [
        *machines(24, 4, "T4", 32),
        *machines(20, 8, "L4", 96),
        *machines(12, 4, "L40S", 64),
        *machines(8, 8, "A100-40GB", 128),
        *machines(4, 8, "H100-80GB", 224),
    ]


def _job(chance: np.random.Generator, for_mib: int, **asked: object) -> Job:
    """Between half a core and two for each 4 GiB of GPU memory."""
    cores = int(np.ceil(for_mib / (4 * _GIB) * chance.choice([0.5, 1, 1.5, 2])))
    return Job("job", 1000 * cores, cores * _GIB * int(chance.choice([2, 4, 6])), **asked)


def shares(chance: np.random.Generator, count: int, sizes: int, largest_mib: int) -> list[Job]:
    """Sizes are log-uniform from 1.5 GiB, and some models are far commoner than others."""
    drawn = np.exp(chance.uniform(np.log(1536), np.log(largest_mib), sizes)).astype(int).tolist()
    models = [_job(chance, mib, gpus=1, share_mib=mib) for mib in drawn]
    popularity = np.arange(1, sizes + 1) ** -0.7
    return [models[n] for n in chance.choice(sizes, count, p=popularity / popularity.sum())]


def whole(
    chance: np.random.Generator, count: int, sizes: list[int], models: list[str], *, named: bool
) -> list[Job]:
    asked = zip(chance.choice(sizes, count).tolist(), chance.choice(models, count), strict=True)
    return [
        _job(chance, gpus * card_mib(model), gpus=gpus, models=(str(model),) * named)
        for gpus, model in asked
    ]


def slices(chance: np.random.Generator, count: int) -> list[Job]:
    profiles = {"1g.5gb": 5, "1g.10gb": 10, "2g.10gb": 10, "3g.20gb": 20, "4g.20gb": 20}
    profiles["7g.40gb"] = 40
    popularity = chance.dirichlet([3, 1, 2, 2, 1, 1])
    return [
        _job(chance, profiles[name] * _GIB, gpus=1, profile=str(name))
        for name in chance.choice(list(profiles), count, p=popularity)
    ]
