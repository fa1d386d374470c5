from tests.support.definitions import share, tagged, whole
from tests.support.views import arns, gpu_table


def test_a_killed_server_comes_back_with_all_that_it_acknowledged(server, container, name):
    launch = {"taskDefinition": server.register(container(gpu=whole())), "clientToken": name}
    (holder,) = arns(server.ecs.run_task(**launch))
    server.running(holder)
    server.create_service(container(gpu=share(1000)), name=name)
    server.steady(name)
    queued = server.submit(container(gpu=whole()))

    def everything():
        tasks = [server.task(holder), server.task(queued), *server.service_tasks(name)]
        return tasks, gpu_table(server), server.service(name)["deployments"]

    before, tags = everything(), tagged({"written": "last"})
    server.ecs.tag_resource(resourceArn=launch["taskDefinition"], tags=tags)
    server.kill()
    server.start()

    assert everything() == before
    assert server.ecs.list_tags_for_resource(resourceArn=launch["taskDefinition"])["tags"] == tags
    assert arns(server.ecs.run_task(**launch)) == [holder]
    assert server.stop(holder)["stopCode"] == "UserInitiated"
    assert (
        server.running(queued)["containers"][0]["gpuIds"] == before[0][0]["containers"][0]["gpuIds"]
    )
