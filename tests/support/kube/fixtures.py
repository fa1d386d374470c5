"""Fixtures for any conftest to import, together with the hook that groups their tests."""

import contextlib
import functools

import pytest

from tests.support.kube.control_plane import ControlPlane
from tests.support.kube.real_node import RealNode

# For a parameter whose fixture asks for `plane` only as it runs, which the hook cannot see.
KUBE_GROUP = pytest.mark.xdist_group("kube")
_running = contextlib.ExitStack()


# Each conftest that imports a fixture makes a fixture of its own, so these are cached here.
@functools.cache
def _shared_plane(session):
    session.addfinalizer(_running.close)
    return _running.enter_context(contextlib.closing(ControlPlane().start()))


@functools.cache
def _shared_real_node(plane):
    return _running.enter_context(contextlib.closing(RealNode(plane).start()))


@pytest.fixture(scope="session")
def plane(request):
    return _shared_plane(request.session)


@pytest.fixture(scope="session")
def real_node(plane):
    return _shared_real_node(plane)


@pytest.fixture
def namespace(plane):
    name = plane.namespace()
    yield name
    plane.delete(f"/api/v1/namespaces/{name}")


def _is_grouped(item):
    return KUBE_GROUP.mark in item.iter_markers("xdist_group")


def end_cluster_between(item, following):
    """Its tests come first, and even idle it would slow the rest. A folder's fixtures need it."""
    if following and not _is_grouped(following) and following.path.parent != item.path.parent:
        _running.close()


def pytest_collection_modifyitems(config, items):
    """One worker runs them all, so that one cluster is started, and it begins with them."""
    folder = config.rootpath / "tests" / "kube"
    for item in items:
        if "plane" in item.fixturenames or item.path.is_relative_to(folder):
            # xdist would make yet another group of a test that is in two.
            item.own_markers = [mark for mark in item.own_markers if mark.name != "xdist_group"]
            item.add_marker(KUBE_GROUP)
    items.sort(key=lambda item: not _is_grouped(item))
