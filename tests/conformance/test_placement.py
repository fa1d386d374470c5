"""Which GPUs a task gets, what is booked for it, and what is said when there is no room."""

import pytest

from tests.support.definitions import share, whole
from tests.support.shared_server import L4_MIB
from tests.support.views import (
    DEDICATED,
    IDLE,
    arns,
    gpu_states,
    gpu_table,
    reasons,
    remaining,
    shared,
)


def test_sharing_containers_of_a_task_get_the_same_gpu(server, container):
    arn = server.run(
        container(name="embedder", gpu=share(4000, 50)),
        container(name="reranker", gpu=share(2000)),
        container(name="proxy"),
    )
    embedder, reranker, proxy = server.running(arn)["containers"]
    (gpu,) = embedder["gpuIds"]
    assert (reranker["gpuIds"], proxy.get("gpuIds")) == ([gpu], None)
    assert [one["gpuSharingStrategy"]["nvidiaMps"] for one in (embedder, reranker)] == [
        {"memory": 4000, "maxComputePercent": 50},
        {"memory": 2000},
    ]
    assert gpu_table(server)[gpu] == shared(6000, containers=2)


@pytest.mark.parametrize("value", ["2", "ALL"])
def test_a_container_can_have_every_gpu(server, container, value):
    gpus = server.gpu_ids(container(gpu=whole(value)))
    assert gpu_table(server) == dict.fromkeys(gpus, DEDICATED)


def test_whole_gpus_and_shares_never_meet_on_a_gpu(server, container):
    (own,) = server.gpu_ids(container(gpu=whole()))
    (other,) = server.gpu_ids(container(gpu=share(1000)))
    assert gpu_table(server) == {own: DEDICATED, other: shared(1000)}
    for gpu in (whole(), share(L4_MIB)):
        assert server.refusal(container(gpu=gpu))["reason"] == "RESOURCE:GPU"


def test_a_share_takes_the_tightest_gpu_up_to_its_last_mib(server, container):
    first, second, third, fourth = (
        server.gpu_ids(container(gpu=share(size))) for size in (12_000, 14_000, L4_MIB - 14_000, 1)
    )
    assert first == fourth != second == third
    assert gpu_states(server) == [shared(L4_MIB, 2), shared(12_001, 2)]


def test_the_shares_of_a_task_are_never_split_between_gpus(server, container):
    failure = server.refusal(*(container(name=name, gpu=share(12_000)) for name in "ab"))
    assert failure["reason"] == "RESOURCE:GPU"
    assert "needs 24000 MiB on one GPU" in failure["detail"]
    assert gpu_states(server) == [IDLE, IDLE]


def test_count_places_what_fits_and_explains_the_rest(server, ecs, container, instance_arn):
    reply = ecs.run_task(taskDefinition=server.register(container(gpu=share(16_000))), count=3)
    assert len({server.running(arn)["containers"][0]["gpuIds"][0] for arn in arns(reply)}) == 2
    (failure,) = reply["failures"]
    assert (failure["arn"], failure["reason"]) == (instance_arn, "RESOURCE:GPU")
    assert f"largest share still free is {L4_MIB - 16_000} MiB on simulated" in failure["detail"]


@pytest.mark.parametrize(("resource", "field"), [("CPU", "cpu"), ("MEMORY", "memoryReservation")])
def test_a_task_can_book_what_remains_and_no_more(server, container, resource, field):
    left = remaining(server)[resource]
    assert server.refusal(container(**{field: left + 1}))["reason"] == f"RESOURCE:{resource}"
    server.running(server.run(container(**{field: left})))
    assert remaining(server)[resource] == 0


def test_what_a_task_held_is_free_for_the_next_once_it_has_stopped(server, container):
    before, member = remaining(server), container(gpu=whole(2), cpu=128, memoryReservation=64)
    server.running(arn := server.run(member))
    booked = {"CPU": before["CPU"] - 128, "MEMORY": before["MEMORY"] - 64, "GPU": []}
    assert remaining(server) == before | booked
    server.stop(arn)
    assert (remaining(server), gpu_states(server)) == (before, [IDLE, IDLE])
    server.running(server.run(member))


def test_start_task_uses_the_instance_that_it_names(server, ecs, container, instance_arn):
    reply = ecs.start_task(
        taskDefinition=server.register(container(gpu=share(16_000))),
        containerInstances=[instance_arn] * 3 + ["0" * 32],
    )
    homes = [server.running(arn)["containerInstanceArn"] for arn in arns(reply)]
    assert (homes, reasons(reply)) == ([instance_arn] * 2, ["RESOURCE:GPU", "MISSING"])


def test_an_override_replaces_the_share(server, ecs, container):
    overrides = {"containerOverrides": [{"name": "main", "resourceRequirements": share(3000)}]}
    definition = server.register(container(gpu=share(1000)))
    server.running(*arns(ecs.run_task(taskDefinition=definition, overrides=overrides)))
    assert gpu_states(server) == [IDLE, shared(3000)]
