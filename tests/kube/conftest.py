import pytest

from tests.support.kube.fake_nodes import add_node, remove_node
from tests.support.kube.fixtures import (  # noqa: F401
    namespace,
    plane,
    pytest_collection_modifyitems,
    real_node,
)
from tests.support.kube.gpu_claims import Claims


@pytest.fixture
def node(plane, namespace):  # noqa: F811
    """With no kubelet."""
    add_node(plane, namespace)
    yield namespace
    remove_node(plane, namespace)


@pytest.fixture
def claims(plane, namespace):  # noqa: F811
    return Claims(plane, namespace)


@pytest.fixture
def fleet(served):
    """The module's own `served`, left with no node and no work after each test."""
    yield served
    served.clear()
