from tests.support.definitions import share
from tests.support.needs import eventually
from tests.support.views import IDLE, gpu_states, shared
from tests.support.wire import INVALID, refused


def test_a_service_scales_out_and_in(server, ecs, container, name):
    server.create_service(container(gpu=share(1000)), name=name)
    server.steady(name)
    for count in (3, 1):
        ecs.update_service(service=name, desiredCount=count)
        assert server.steady(name)["runningCount"] == count
        assert gpu_states(server) == [IDLE, shared(1000 * count, count)]


def test_a_rollout_starts_the_new_task_before_it_stops_the_old(server, container, name):
    server.create_service(container(gpu=share(1000)), name=name)
    server.steady(name)
    (old,) = server.service_tasks(name)
    deployment = server.deploy(container(gpu=share(2000)), name=name)["deployments"][0]
    assert [one["id"] for one in server.steady(name)["deployments"]] == [deployment["id"]]
    (new,), old = server.service_tasks(name), server.stopped(old["taskArn"])
    assert (new["startedBy"], old["stopCode"]) == (deployment["id"], "ServiceSchedulerInitiated")
    assert new["startedAt"] <= old["stoppingAt"]
    assert gpu_states(server) == [IDLE, shared(2000)]


def test_a_service_replaces_a_task_that_is_stopped(server, container, name):
    server.create_service(container(gpu=share(1000)), name=name)
    server.steady(name)
    (first,) = server.service_tasks(name)
    server.stop(first["taskArn"])
    (second,) = eventually(lambda: server.service_tasks(name), "a replacement")
    assert server.running(second["taskArn"])["group"] == f"service:{name}"


def test_a_service_says_what_it_lacks_and_takes_room_that_comes_free(server, container, name):
    member = container(gpu=share(16_000))
    holder = server.run(member)
    server.create_service(member, name=name, count=2)
    assert "needs 16000 MiB on one GPU" in server.await_event("unable to place", name)
    server.stop(holder)
    assert server.steady(name)["runningCount"] == 2


def test_a_deleted_service_stops_its_tasks(server, ecs, container, name):
    server.create_service(container(gpu=share(1000)), name=name)
    server.steady(name)
    assert "scaled above 0" in refused(INVALID, ecs.delete_service, service=name)
    assert ecs.delete_service(service=name, force=True)["service"]["status"] == "DRAINING"
    eventually(lambda: server.service(name)["status"] == "INACTIVE", "the service to end")
    assert (ecs.list_services()["serviceArns"], gpu_states(server)) == ([], [IDLE, IDLE])
