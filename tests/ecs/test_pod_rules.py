"""What a Pod cannot express is refused by name, and only on Kubernetes."""

import json

import pytest

from aliquot._ecs.files import read_definition
from aliquot._ecs.rules.pod import REFUSED_FIELDS, REFUSED_VALUES
from tests.support.definitions import container

CHECK = {"command": ["CMD", "true"]}


def member(name="main", **fields):
    return container(name=name, **{"image": "busybox", **fields})


def after(condition):
    return [{"containerName": "other", "condition": condition}]


def task(*members, **fields):
    return {"family": "test", "containerDefinitions": members or [member()], **fields}


def linux(**parameters):
    return member(memory=64, linuxParameters=parameters)


def control(value):
    return [{"namespace": "net.core.somaxconn", "value": value}]


OTHER = member("other", essential=False, healthCheck=CHECK)
PORT = [{"containerPort": 80}]
SHARED = {"scope": "shared", "autoprovision": True}
SECRET = "arn:aws:secretsmanager:us-east-1:000000000000:secret:db-AbC123"
CASES = {
    "volumesFrom": task(member(volumesFrom=[{"sourceContainer": "other"}]), OTHER),
    "disableNetworking": task(member(disableNetworking=True)),
    "ulimits": task(member(ulimits=[{"name": "nofile", "softLimit": 1, "hardLimit": 1}])),
    "linuxParameters.devices": task(linux(devices=[{"hostPath": "/dev/null"}])),
    "linuxParameters.maxSwap": task(linux(maxSwap=0)),
    "linuxParameters.swappiness": task(linux(maxSwap=1, swappiness=0)),
    "image": task(member(image="host")),
    "networkMode": task(networkMode="none"),
    "ipcMode": task(ipcMode="none"),
    "user": task(member(user="nobody")),
    "dockerSecurityOptions": task(member(dockerSecurityOptions=["label:disable"])),
    "sharedMemorySize": task(
        linux(sharedMemorySize=8, tmpfs=[{"containerPath": "/dev/shm", "size": 8}])
    ),
    "valueFrom": task(member(secrets=[{"name": "A", "valueFrom": f"{SECRET}:api key::"}])),
    "dnsServers": task(
        member(dnsServers=["192.0.2.1", "192.0.2.2"]),
        member("other", dnsServers=["192.0.2.3", "192.0.2.4"]),
    ),
    "extraHosts": task(member(extraHosts=[{"hostname": "my_db", "ipAddress": "192.0.2.1"}])),
    "mountOptions": task(linux(tmpfs=[{"containerPath": "/t", "size": 1, "mountOptions": ["ro"]}])),
    "initProcessEnabled": task(linux(initProcessEnabled=True), OTHER),
    "dockerVolumeConfiguration": task(volumes=[{"name": "v", "dockerVolumeConfiguration": SHARED}]),
    "containerPort": task(member(portMappings=PORT), member("other", portMappings=PORT)),
    "hostname": task(member(hostname="a"), member("other", hostname="b")),
    "systemControls": task(
        member(systemControls=control("1")), member("other", systemControls=control("2"))
    ),
    "condition": task(member(dependsOn=after("COMPLETE")), OTHER),
    "dependsOn": task(
        member(dependsOn=after("SUCCESS")), member("third", dependsOn=after("HEALTHY")), OTHER
    ),
    "essential": task(member(essential=False, dependsOn=after("START")), member("other")),
}


def faults(definition, *, as_pod):
    _, findings = read_definition(json.dumps(definition).encode(), as_pod=as_pod)
    return [str(finding) for finding in findings if finding.is_fault]


@pytest.mark.parametrize(
    ("name", "definition"),
    [
        *((name, CASES[name]) for name in (*REFUSED_FIELDS, *REFUSED_VALUES)),
        ("hostname", task(member(hostname="Web.example.com"))),
        (
            "dockerSecurityOptions",
            task(member(privileged=True, dockerSecurityOptions=["no-new-privileges"])),
        ),
    ],
)
def test_each_listed_refusal_names_its_field(name, definition):
    assert faults(definition, as_pod=False) == []
    assert any(name in fault and "Kubernetes" in fault for fault in faults(definition, as_pod=True))


def test_the_near_misses_are_accepted():
    members = (
        member(user="1000:root", ulimits=[], disableNetworking=False, dependsOn=after("HEALTHY")),
        member("third", portMappings=PORT, dockerSecurityOptions=["no-new-privileges"]),
        member("other", healthCheck=CHECK, portMappings=[{"containerPort": 80, "protocol": "udp"}]),
    )
    assert faults(task(*members), as_pod=True) == []
