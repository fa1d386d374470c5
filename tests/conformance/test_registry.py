"""Clusters, task definitions, tags and paging."""

import pytest

from tests.support.definitions import share, tagged
from tests.support.views import arns
from tests.support.wire import ARN, CLIENT, INVALID, refused


def test_a_cluster_is_created_listed_and_deleted(server, ecs, container, name):
    arn = ecs.create_cluster(clusterName=name)["cluster"]["clusterArn"]
    assert arn == f"{ARN}cluster/{name}"
    assert arn in ecs.list_clusters()["clusterArns"]
    launch = {"cluster": name, "taskDefinition": server.register(container())}
    assert "No Container Instances" in refused(INVALID, ecs.run_task, **launch)
    assert ecs.delete_cluster(cluster=name)["cluster"]["status"] == "INACTIVE"
    assert arn not in ecs.list_clusters()["clusterArns"]
    refused("ClusterNotFoundException", ecs.list_tasks, cluster="absent")


def test_a_cluster_and_its_instance_count_their_tasks(server, ecs, container):
    server.running(server.run(container()))
    (cluster,) = ecs.describe_clusters()["clusters"]
    assert cluster["registeredContainerInstancesCount"] == 1
    for holder in (cluster, server.instance()):
        assert (holder["runningTasksCount"], holder["pendingTasksCount"]) == (1, 0)


def test_a_definition_keeps_its_share_and_each_revision_has_a_number(server, ecs, container, name):
    first = server.register(container(gpu=share(1024, 30)), family=name)
    second = server.register(container(), family=name)
    assert [first, second] == [f"{ARN}task-definition/{name}:{number}" for number in (1, 2)]
    (member,) = ecs.describe_task_definition(taskDefinition=first)["taskDefinition"][
        "containerDefinitions"
    ]
    assert member["resourceRequirements"] == share(1024, 30)
    assert ecs.run_task(taskDefinition=name)["tasks"][0]["taskDefinitionArn"] == second


def test_a_deregistered_definition_is_unlisted_and_starts_nothing(server, ecs, container, name):
    arn = server.register(container(), family=name)
    gone = ecs.deregister_task_definition(taskDefinition=arn)["taskDefinition"]
    assert gone["status"] == "INACTIVE"
    assert ecs.list_task_definitions(familyPrefix=name)["taskDefinitionArns"] == []
    assert refused(INVALID, ecs.run_task, taskDefinition=arn) == "TaskDefinition is inactive"


def test_a_share_with_no_memory_is_refused_by_field(server, container):
    assert "memory" in refused(CLIENT, server.register, container(gpu=share(0)))


@pytest.mark.parametrize("kind", ["cluster", "definition", "instance", "task", "service"])
def test_tags_are_added_changed_and_removed(server, ecs, container, instance_arn, name, kind):
    arn = {
        "cluster": lambda: f"{ARN}cluster/default",
        "definition": lambda: server.register(container()),
        "instance": lambda: instance_arn,
        "task": lambda: server.run(container()),
        "service": lambda: server.create_service(container(), name=name, count=0)["serviceArn"],
    }[kind]()
    ecs.tag_resource(resourceArn=arn, tags=tagged({"a": "1", "b": "2"}))
    ecs.tag_resource(resourceArn=arn, tags=tagged({"a": "3"}))
    ecs.untag_resource(resourceArn=arn, tagKeys=["b"])
    assert ecs.list_tags_for_resource(resourceArn=arn)["tags"] == tagged({"a": "3"})


def test_pages_hold_every_task_once(server, ecs, container):
    started = arns(ecs.run_task(taskDefinition=server.register(container()), count=5))
    paginator = ecs.get_paginator("list_tasks")
    pages = [page["taskArns"] for page in paginator.paginate(PaginationConfig={"PageSize": 2})]
    assert [len(page) for page in pages] == [2, 2, 1]
    assert sorted(arn for page in pages for arn in page) == sorted(started)
