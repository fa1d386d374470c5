import pytest

from tests.node.machines import BootedNode, Node


@pytest.fixture
def node(workspace, driver):
    """With the stand-in driver, so that no test can reach a real card."""
    return Node(workspace)


@pytest.fixture
def booted(workspace, driver):
    return BootedNode(workspace, driver)
