"""Container instances: their GPUs, attributes and DRAINING."""

import pytest

from tests.support.definitions import member_of, share
from tests.support.needs import eventually
from tests.support.shared_server import L4_MIB
from tests.support.views import IDLE, arns, gpu_states, reasons


@pytest.fixture
def set_status(ecs, instance_arn):
    def set_status(status):
        ecs.update_container_instances_state(containerInstances=[instance_arn], status=status)

    yield set_status
    set_status("ACTIVE")


def test_an_instance_shows_its_gpus_and_that_it_can_share_them(server):
    instance = server.instance()
    assert (instance["status"], instance["agentConnected"]) == ("ACTIVE", True)
    assert server.resources()["GPU"] == [gpu["gpuId"] for gpu in instance["gpuDevices"]]
    assert [gpu["totalMemoryInMiB"] for gpu in instance["gpuDevices"]] == [L4_MIB] * 2
    assert gpu_states(server) == [IDLE, IDLE]
    attributes = {one["name"]: one.get("value") for one in instance["attributes"]}
    assert attributes.keys() >= {"ecs.capability.gpu-sharing-mps", "aliquot.simulated"}
    assert (attributes["aliquot.gpu-model"], attributes["ecs.os-type"]) == ("L4", "linux")


def test_an_attribute_binds_filters_and_constraints(server, ecs, container, instance_arn, name):
    test = f"attribute:{name} == a"
    launch = {
        "taskDefinition": server.register(container()),
        "placementConstraints": member_of(test),
    }
    attributes = [{"name": name, "value": "a", "targetId": instance_arn}]
    ecs.put_attributes(attributes=attributes)
    assert ecs.list_container_instances(filter=test)["containerInstanceArns"] == [instance_arn]
    server.running(*arns(ecs.run_task(**launch)))
    ecs.delete_attributes(attributes=attributes)
    assert ecs.list_container_instances(filter=test)["containerInstanceArns"] == []
    assert reasons(ecs.run_task(**launch)) == ["MemberOf placement constraint unsatisfied."]


def test_distinct_instance_places_one_task_of_a_group(server, ecs, container):
    reply = ecs.run_task(
        taskDefinition=server.register(container()),
        count=2,
        placementConstraints=[{"type": "distinctInstance"}],
    )
    assert reasons(reply) == ["distinctInstance placement constraint unsatisfied."]
    server.running(*arns(reply))


def test_a_draining_instance_keeps_its_tasks_and_gets_no_more(server, container, set_status):
    member = container(gpu=share(1024))
    server.running(arn := server.run(member))
    set_status("DRAINING")
    assert server.instance()["status"] == "DRAINING"
    assert server.refusal(member)["reason"] == "DRAINING"
    set_status("ACTIVE")
    server.running(server.run(member))
    assert server.task(arn)["desiredStatus"] == "RUNNING"


def test_a_service_leaves_a_draining_instance_and_comes_back(server, container, set_status, name):
    may_go_down = {"minimumHealthyPercent": 0}
    server.create_service(
        container(gpu=share(1024)), name=name, deploymentConfiguration=may_go_down
    )
    server.steady(name)
    (first,) = server.service_tasks(name)
    set_status("DRAINING")
    assert server.stopped(first["taskArn"])["stopCode"] == "ServiceSchedulerInitiated"
    assert gpu_states(server) == [IDLE, IDLE]
    set_status("ACTIVE")
    (second,) = eventually(lambda: server.service_tasks(name), "a new task")
    server.running(second["taskArn"])
