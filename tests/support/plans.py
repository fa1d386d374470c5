"""Short ways to write a plan's nodes and jobs."""

from aliquot._planner.records import Job, Node

POLICIES = ("aliquot", "fgd", "best-fit", "random", "dedicated")


def node(gpus=1, name="n", *, cpu=None, memory=None, model="X", mib=1000, mig=False):
    return Node(name, cpu, memory, gpus, model, mib, mig)


def share(mib, name="share", **fields):
    return Job(name, gpus=1, share_mib=mib, **fields)


def milli(thousandths, name="milli", **fields):
    return Job(name, gpus=1, share_milli=thousandths, **fields)


def whole(gpus=1, name="whole", **fields):
    return Job(name, gpus=gpus, **fields)


def during(start_s, duration_s=None):
    return {"start_s": start_s, "duration_s": duration_s}
