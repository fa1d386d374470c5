from tests.support.kube.fixtures import (  # noqa: F401
    namespace,
    plane,
    pytest_collection_modifyitems,
    real_node,
)
