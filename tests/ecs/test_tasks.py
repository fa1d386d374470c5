import re

import pytest
from botocore.exceptions import WaiterError

from tests.support.definitions import container, share, variables, whole
from tests.support.views import arns
from tests.support.wire import ARN, CLIENT, INVALID, post, refused
from tests.support.workspace import NETWORK

ABSENT = "0" * 32
PROMPTLY = {"Delay": 0.02, "MaxAttempts": 2000}


@pytest.fixture
def definition(server, name):
    return server.register(container(), family=name)


def overriding(**fields):
    return {"overrides": {"containerOverrides": [{"name": "main", **fields}]}}


def test_a_task_goes_from_pending_to_stopped_and_its_version_rises(server, ecs, definition, name):
    (pending,) = ecs.run_task(taskDefinition=name)["tasks"]
    arn = pending["taskArn"]
    assert re.fullmatch(f"{ARN}task/default/[0-9a-f]{{32}}", arn)
    assert (pending["taskDefinitionArn"], pending["group"]) == (definition, f"family:{name}")
    running = server.running(arn)
    stopping = ecs.stop_task(task=arn)["task"]
    stopped = server.stopped(arn)
    steps = [pending, running, stopping, stopped]
    assert [(step["lastStatus"], step["desiredStatus"]) for step in steps] == [
        ("PENDING", "RUNNING"),
        ("RUNNING", "RUNNING"),
        ("RUNNING", "STOPPED"),
        ("STOPPED", "STOPPED"),
    ]
    assert pending["version"] < running["version"] < stopping["version"] < stopped["version"]
    assert stopped.keys() - pending.keys() >= {"startedAt", "stoppingAt", "stoppedAt"}
    assert stopped["stopCode"] == "UserInitiated"
    assert stopped["stoppedReason"] == "Task stopped by user"


def test_the_first_reason_to_stop_is_kept(server, ecs):
    arn = server.run(container())
    ecs.stop_task(task=arn.rpartition("/")[2], reason="first")
    server.stopped(arn)
    assert ecs.stop_task(task=arn, reason="second")["task"]["stoppedReason"] == "first"


def test_a_reply_holds_no_null_and_no_empty_string_but_keeps_its_empty_lists(server):
    definition = server.register(container(gpu=share(1024)))
    reply = post(server, "RunTask", {"taskDefinition": definition})
    assert reply.json["failures"] == []
    assert not re.search(rb':(null|"")', reply.body)


def test_count_places_what_fits_and_gives_a_failure_for_each_of_the_rest(server, ecs):
    reply = ecs.run_task(taskDefinition=server.register(container(gpu=whole())), count=5)
    assert len(set(arns(reply))) == 2
    assert [failure["reason"] for failure in reply["failures"]] == ["RESOURCE:GPU"] * 3


def test_overrides_are_booked_and_echoed_and_leave_the_definition_alone(server, ecs, definition):
    request = overriding(command=["true"], environment=variables(A="1"), cpu=128, memory=256)
    request["overrides"] |= {"cpu": "1 vCPU", "memory": "2048"}
    (task,) = ecs.run_task(taskDefinition=definition, **request)["tasks"]
    assert task["overrides"] == request["overrides"] | {"inferenceAcceleratorOverrides": []}
    assert (task["cpu"], task["memory"]) == ("1024", "2048")
    assert (task["containers"][0]["cpu"], task["containers"][0]["memory"]) == ("128", "256")
    (plain,) = ecs.run_task(taskDefinition=definition)["tasks"]
    assert (plain["cpu"], plain["memory"]) == ("0", "16")


def test_an_override_replaces_the_command_and_adds_to_the_environment(simulated):
    member = container("echo unchanged", environment=variables(A="kept", B="old"))
    request = overriding(command=["sh", "-c", "echo $A $B"], environment=variables(B="new"))
    (arn,) = arns(simulated.ecs.run_task(taskDefinition=simulated.register(member), **request))
    simulated.stopped(arn)
    assert simulated.output(arn) == "kept new\n"


@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ({"count": 0}, "count: 0 is out of range"),
        ({"count": 11}, "count: 11 is out of range"),
        (
            overriding(name="x"),
            "Override for container named x is not a container in the TaskDefinition.",
        ),
        (overriding(name=None), "overrides.containerOverrides[0].name: is required"),
        (overriding(command=["a" * 8192]), "Container Overrides length must be at most 8192"),
        (overriding(memory=0), "Invalid 'memory' setting for container 'main'."),
        (overriding(memory=8), "memoryReservation: exceeds memory"),
        ({"overrides": {"cpu": "some"}}, "Invalid 'cpu' setting for task."),
        ({"startedBy": "a" * 129}, "startedBy: is too long"),
        ({"clientToken": "a" * 65}, "clientToken: "),
        ({"launchType": "FARGATE"}, "launchType: "),
        ({"launchType": "LAMBDA"}, "launchType: "),
        ({"propagateTags": "SERVICE"}, "propagateTags: "),
        ({"tags": [{"key": "aliquot.colour", "value": "a"}]}, "aliquot.colour"),
    ],
)
def test_a_bad_launch_starts_nothing(ecs, definition, members, problem):
    assert problem in refused(INVALID, ecs.run_task, taskDefinition=definition, **members)
    assert ecs.list_tasks()["taskArns"] == []


def test_an_unknown_definition_cannot_be_run(ecs):
    assert refused(CLIENT, ecs.run_task, taskDefinition="absent") == "TaskDefinition not found."


def test_a_cluster_without_instances_is_an_error_and_not_a_failure(ecs, definition, cluster):
    message = refused(INVALID, ecs.run_task, taskDefinition=definition, cluster=cluster)
    assert message == "No Container Instances were found in your cluster."


def test_awsvpc_needs_a_network_configuration(server, ecs):
    definition = server.register(container(image="nginx"), networkMode="awsvpc")
    assert refused(INVALID, ecs.run_task, taskDefinition=definition) == (
        "Network Configuration must be provided when networkMode 'awsvpc' is specified."
    )
    assert len(ecs.run_task(taskDefinition=definition, networkConfiguration=NETWORK)["tasks"]) == 1


def test_a_tasks_tags_come_from_the_request_and_on_demand_from_the_definition(server, ecs):
    inherited = [{"key": "a", "value": "definition"}, {"key": "b", "value": "definition"}]
    own = [{"key": "b", "value": "request"}]
    launch = {"taskDefinition": server.register(container(), tags=inherited), "tags": own}
    tasks = arns(ecs.run_task(**launch))
    tasks += arns(ecs.run_task(**launch, propagateTags="TASK_DEFINITION"))
    described = ecs.describe_tasks(tasks=tasks, include=["TAGS"])["tasks"]
    assert [task["tags"] for task in described] == [own, [inherited[0], *own]]
    assert server.task(tasks[0])["tags"] == []


def test_start_task_starts_one_task_on_each_instance_that_it_can(server, ecs, cluster, enrol):
    chosen, _, draining, gone = (enrol() for _ in range(4))
    ecs.update_container_instances_state(
        cluster=cluster, containerInstances=[draining], status="DRAINING"
    )
    ecs.deregister_container_instance(cluster=cluster, containerInstance=gone)
    launch = {"cluster": cluster, "taskDefinition": server.register(container(gpu=whole(2)))}
    reply = ecs.start_task(**launch, containerInstances=[chosen, chosen, draining, gone, ABSENT])
    assert [task["containerInstanceArn"] for task in reply["tasks"]] == [chosen]
    assert [(failure["arn"], failure["reason"]) for failure in reply["failures"]] == [
        (chosen, "RESOURCE:GPU"),
        (draining, "DRAINING"),
        (gone, "INACTIVE"),
        (f"{ARN}container-instance/{cluster}/{ABSENT}", "MISSING"),
    ]
    assert "at most 10" in refused(INVALID, ecs.start_task, **launch, containerInstances=["a"] * 11)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([], "Tasks cannot be empty."),
        ([ABSENT] * 101, "taskIds can have at most 100 items."),
        (["short"], "taskId length should be one of [32,36]"),
    ],
)
def test_describe_tasks_checks_its_list(ecs, tasks, message):
    assert refused(INVALID, ecs.describe_tasks, tasks=tasks) == message


def test_a_task_is_found_in_its_own_cluster_only(server, ecs, cluster):
    task_id = server.run(container()).rpartition("/")[2]
    reply = ecs.describe_tasks(cluster=cluster, tasks=[task_id])
    assert reply["tasks"] == []
    assert reply["failures"] == [{"arn": f"{ARN}task/{cluster}/{task_id}", "reason": "MISSING"}]
    message = refused(INVALID, ecs.stop_task, cluster=cluster, task=task_id)
    assert message == "The referenced task was not found."


def test_tasks_are_listed_by_desired_status_and_by_each_filter(server, ecs, cluster, enrol):
    first, second = enrol(), enrol()

    def start(family, instance, **members):
        server.register(container(), family=family)
        request = {"taskDefinition": family, "containerInstances": [instance], **members}
        return arns(ecs.start_task(cluster=cluster, **request))[0]

    def listed(**filters):
        return set(ecs.list_tasks(cluster=cluster, **filters)["taskArns"])

    a, b, stopped = start("a", first, startedBy="me"), start("b", second), start("a", first)
    ecs.stop_task(cluster=cluster, task=stopped)
    assert listed() == listed(launchType="EC2") == {a, b}
    assert listed(family="a") == listed(startedBy="me") == {a}
    assert listed(containerInstance=second) == {b}
    assert listed(desiredStatus="STOPPED") == {stopped}
    assert listed(desiredStatus="PENDING") == listed(launchType="EXTERNAL") == set()
    assert "startedBy" in refused(INVALID, listed, startedBy="me", family="a")
    assert refused("ServiceNotFoundException", listed, serviceName="web") == "Service not found."


def test_the_waiters_follow_tasks_to_running_and_to_stopped(server, definition):
    ecs = server.client(validate=True)
    tasks = arns(ecs.run_task(taskDefinition=definition, count=3))
    ecs.get_waiter("tasks_running").wait(tasks=tasks, WaiterConfig=PROMPTLY)
    assert {server.task(arn)["lastStatus"] for arn in tasks} == {"RUNNING"}
    for arn in tasks:
        ecs.stop_task(task=arn)
    ecs.get_waiter("tasks_stopped").wait(tasks=tasks, WaiterConfig=PROMPTLY)
    assert {server.task(arn)["lastStatus"] for arn in tasks} == {"STOPPED"}
    for hopeless in (tasks, [ABSENT]):
        with pytest.raises(WaiterError, match="terminal failure"):
            ecs.get_waiter("tasks_running").wait(tasks=hopeless, WaiterConfig=PROMPTLY)


def test_a_repeated_token_returns_the_same_tasks_and_failures_as_they_are_now(server, ecs, name):
    definition = server.register(container(gpu=whole()))
    first = ecs.run_task(taskDefinition=definition, count=3, clientToken=name)
    server.stop_all()
    again = ecs.run_task(taskDefinition=definition, count=3, clientToken=name, cluster="default")
    assert (arns(again), again["failures"]) == (arns(first), first["failures"])
    assert [task["lastStatus"] for task in again["tasks"]] == ["STOPPED"] * 2
    assert ecs.list_tasks()["taskArns"] == []


def test_a_token_with_a_different_request_is_a_conflict(ecs, definition, name):
    first = ecs.run_task(taskDefinition=definition, clientToken=name)
    with pytest.raises(ecs.exceptions.ConflictException) as caught:
        ecs.run_task(taskDefinition=definition, clientToken=name, count=2)
    assert caught.value.response["resourceIds"] == arns(first) == ecs.list_tasks()["taskArns"]


def test_a_token_belongs_to_one_cluster(ecs, definition, cluster, enrol, name):
    enrol()
    ecs.run_task(taskDefinition=definition, clientToken=name)
    reply = ecs.run_task(taskDefinition=definition, clientToken=name, cluster=cluster)
    assert arns(reply) == ecs.list_tasks(cluster=cluster)["taskArns"] != []


def test_a_refused_request_does_not_spend_its_token(ecs, definition, name):
    refused(INVALID, ecs.run_task, taskDefinition=definition, clientToken=name, count=11)
    assert len(ecs.run_task(taskDefinition=definition, clientToken=name)["tasks"]) == 1
