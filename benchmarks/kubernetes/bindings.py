"""Watches for the moment at which the last task's Pod is bound."""

import contextlib
import json
import threading
import time
from concurrent.futures import Future

import httpx

from aliquot._kube.pods.names import TASK_LABEL
from benchmarks.kubernetes.errors import BenchmarkError

_SELECTORS = {"fieldSelector": "spec.nodeName!=", "labelSelector": TASK_LABEL}
_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
_SILENCE_S = 15


def last_binding(fleet, tasks):
    """A future of the `time.monotonic()` at which this many tasks have a bound Pod.

    It raises BenchmarkError if no Pod or claim changes any more.
    """
    moment = Future()

    def run():
        try:
            _await_bindings(fleet, tasks)
            moment.set_result(time.monotonic())
        except Exception as error:
            moment.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return moment


def _await_bindings(fleet, tasks):
    bound, earlier = set(), None
    while True:
        with contextlib.suppress(httpx.TimeoutException):
            for pod in _bound_pods(fleet):
                bound.add(pod["metadata"]["labels"][TASK_LABEL])
                if len(bound) == tasks:
                    return
        # Under its rate limit, kube-scheduler writes every waiting claim before it binds a Pod.
        pods = fleet.pods()
        versions = {one["metadata"]["resourceVersion"] for one in (*pods, *fleet.claims())}
        if versions == earlier:
            raise BenchmarkError(f"only {len(bound)} of {tasks} Pods were bound ({_verdict(pods)})")
        earlier = versions


def _verdict(pods):
    unbound = [pod for pod in pods if "nodeName" not in pod["spec"]]
    said = (c.get("message") for pod in unbound for c in pod["status"].get("conditions", ()))
    return next(filter(None, said), "kube-scheduler gives no reason")


def _bound_pods(fleet):
    """A watch that the API server ends is begun again, and then repeats what it has said."""
    query = {**_SELECTORS, "watch": "1", "resourceVersion": "0"}
    while True:
        with fleet.plane.http.stream(
            "GET", fleet.pods_path, params=query, headers=_METADATA_ONLY, timeout=_SILENCE_S
        ) as watch:
            events = map(json.loads, watch.raise_for_status().iter_lines())
            yield from (event["object"] for event in events if event["type"] == "ADDED")
