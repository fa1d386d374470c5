"""The parts of replies that tests compare."""

from tests.support.shared_server import L4_MIB

IDLE = ("IDLE", L4_MIB, 0)
DEDICATED = ("DEDICATED", 0, 1)


def shared(used_mib, containers=1):
    return "NVIDIA_MPS", L4_MIB - used_mib, containers


def gpu_table(server):
    """By GPU id: its mode, its free memory and its number of containers."""
    return {
        gpu["gpuId"]: (gpu["sharingMode"], gpu["remainingMemoryInMiB"], gpu["containerCount"])
        for gpu in server.gpus()
    }


def gpu_states(server):
    return sorted(gpu_table(server).values())


def remaining(server):
    resources = server.instance()["remainingResources"]
    return {r["name"]: r.get("stringSetValue", r["integerValue"]) for r in resources}


def arns(reply):
    return [task["taskArn"] for task in reply["tasks"]]


def reasons(reply):
    return [failure["reason"] for failure in reply["failures"]]
