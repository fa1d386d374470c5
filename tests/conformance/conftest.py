"""One server for each backend, each with one instance of two simulated L4."""

import contextlib
import functools
import uuid

import pytest

from tests.support import definitions
from tests.support.kube.fixtures import (  # noqa: F401
    KUBE_GROUP,
    plane,
    pytest_collection_modifyitems,
)
from tests.support.kube.fleet import Fleet
from tests.support.kube.real_node import IMAGE
from tests.support.workspace import Workspace

GPUS = "2xL4"


@pytest.fixture(scope="package")
def host_server():
    with contextlib.closing(Workspace()) as workspace:
        yield workspace.serve("--simulate", GPUS, "--min-uptime", "0s")


@pytest.fixture(scope="package")
def dry_run_server():
    with contextlib.closing(Workspace()) as workspace:
        yield workspace.serve("--simulate", GPUS, "--dry-run")


# Not for the session, since the servers of other tests on this cluster would find its node.
@pytest.fixture(scope="package")
def kubernetes_server(plane):  # noqa: F811
    with Fleet(plane).with_fake_nodes(1, GPUS) as fleet:
        yield fleet.serve()


@pytest.fixture(params=["host", "dry_run", pytest.param("kubernetes", marks=KUBE_GROUP)])
def backend(request):
    return request.param


@pytest.fixture
def server(request, backend):
    """It is idle. Definitions and stopped tasks of other tests remain."""
    server = request.getfixturevalue(f"{backend}_server")
    yield server
    server.stop_all()


@pytest.fixture
def ecs(server):
    return server.client(validate=True)


@pytest.fixture
def container(backend):
    """Writes a container that runs until it is stopped. Kubernetes refuses the image `host`."""
    image = IMAGE if backend == "kubernetes" else "host"
    return functools.partial(definitions.container, image=image)


@pytest.fixture
def instance_arn(server):
    return server.instance()["containerInstanceArn"]


@pytest.fixture
def name():
    """A name that no other test on the server uses."""
    return f"n{uuid.uuid4().hex[:12]}"
