"""The tasks: one container each, with a share of one of four sizes."""

import itertools
import uuid

from benchmarks.kubernetes.errors import BenchmarkError
from tests.support.definitions import share
from tests.support.kube.fleet import container

SHARES_GIB = (4, 8, 12, 20)


def register(caller):
    for size in SHARES_GIB:
        member = container(gpu=share(size * 1024), cpu=1024, memoryReservation=4096)
        caller.call("RegisterTaskDefinition", family=f"share-{size}", containerDefinitions=[member])


def launches(tasks, count):
    """The members of each RunTask call, with a client token as every SDK adds."""
    return [
        {
            "taskDefinition": f"share-{size}",
            "count": min(count, tasks - first),
            "clientToken": str(uuid.uuid4()),
        }
        for first, size in zip(range(0, tasks, count), itertools.cycle(SHARES_GIB))
    ]


def launch(caller, members):
    """The new tasks' ids."""
    reply = caller.call("RunTask", **members)
    if reply["failures"]:
        raise BenchmarkError(f"a task was not placed: {reply['failures'][0]['detail'].rstrip('.')}")
    return [task["taskArn"].rpartition("/")[2] for task in reply["tasks"]]
