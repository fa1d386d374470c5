"""The columns of the two tables. Those of openb are spellings like any other."""

from aliquot._planner.inputs.amounts import MILLI_PER_CPU_UNIT, SIZE_UNITS
from aliquot._planner.inputs.headers import Kind, Vocabulary
from aliquot._planner.inputs.times import UNITS_S

MAX_GPUS = 64  # in a node, and so in a task

_COUNT = "quantity qty instances"
_OF_BOTH = (
    Kind("gpus", "gpu gpucount numgpu numgpus numbergpus nogpus ngpus wholegpus cards"),
    Kind(
        "gpu_memory",
        "gpumem gpuram vram videomemory gpuvram memorypergpu gpumemorypergpu vrampergpu",
        SIZE_UNITS,
    ),
    Kind("cpu", "cpus vcpu vcpus cores cpucount numcpu numcpus numbercpus", MILLI_PER_CPU_UNIT),
    Kind("memory", "mem ram hostmemory mainmemory systemmemory hostram systemram", SIZE_UNITS),
    Kind("model", "models gpumodel gpumodels gputype gpuname gpuspec card", is_numeric=False),
)

OF_NODES = Vocabulary(
    *_OF_BOTH,
    Kind(
        "name",
        "sn node nodename host hostname machine machinename server servername",
        is_numeric=False,
    ),
    Kind("count", f"{_COUNT} nodes machines servers hosts nodecount numbernodes numbermachines"),
    Kind("mig", "migmode migenabled", is_numeric=False),
    example="name,model,gpus,cpu,memory",
    strangers=dict.fromkeys(["gpumilli", "duration", "replicas"], "Give tasks with --tasks."),
)

OF_TASKS = Vocabulary(
    *_OF_BOTH,
    Kind("name", "task taskname job jobname workload workloadname pod podname", is_numeric=False),
    Kind("count", f"{_COUNT} replicas copies tasks taskcount desiredcount numbertasks"),
    Kind("gpu_milli", ""),
    Kind("mig", "profile migprofile", is_numeric=False),
    Kind("start", "starttime startdate startsat arrival arrivaltime creationtime", UNITS_S),
    Kind("duration", "runtime", UNITS_S),
    Kind("end", "endtime enddate deletiontime", UNITS_S),
    Kind("scheduled_time", "", UNITS_S),
    # Known, and of no consequence for placement.
    Kind("qos", "", is_numeric=False),
    Kind("pod_phase", "", is_numeric=False),
    example="name,gpu_memory,count,cpu,memory",
    strangers={"sn": "Give nodes with --nodes."},
)
