"""Short ways to write task definitions."""


def share(memory, compute=None):
    allocation = {"memory": memory} | ({} if compute is None else {"maxComputePercent": compute})
    return [{"type": "GPU", "sharingStrategy": {"nvidiaMps": allocation}}]


def whole(value=1):
    return [{"type": "GPU", "value": str(value)}]


def container(script="sleep 300", *, name="main", image="host", gpu=None, **fields):
    base = {"name": name, "image": image, "memoryReservation": 16, "stopTimeout": 2}
    base |= {"command": ["sh", "-c", script]} | ({"resourceRequirements": gpu} if gpu else {})
    return {key: value for key, value in (base | fields).items() if value is not None}


def sliced(profile, script="sleep 300", *, gpu=None, **fields):
    """A container that asks for one slice of the profile, or for `gpu` of that profile."""
    labels = {"aliquot.mig-profile": profile}
    return container(script, gpu=gpu or whole(), dockerLabels=labels, **fields)


def member_of(expression):
    return [{"type": "memberOf", "expression": expression}]


def tagged(tags):
    return [{"key": key, "value": value} for key, value in tags.items()]


def variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def environment_in(output):
    """What `env` printed, as a dictionary."""
    return dict(line.split("=", 1) for line in output.splitlines() if "=" in line)
