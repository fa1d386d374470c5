"""The baseline: a client that creates claims and Pods itself, as fast as the cluster takes them."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.kubernetes.callers import KubeCaller, in_parallel
from tests.support.kube.control_plane import ApiError

_REFUSALS = "fieldSelector=reason%3DFailedScheduling"
_CONFLICT = 409


class DirectClient:
    """While entered, it creates each refused Pod again at once.

    kube-scheduler 1.34 now and then refuses a share that fits, and tries again after 5 minutes.
    Waiting for that would flatter Aliquot.
    """

    def __init__(self, fleet, objects):
        """`objects` has the claims and the Pod of each task."""
        self._fleet = fleet
        self._pods = {pod["metadata"]["name"]: pod for _, pod in objects}
        self._posts = [self._posts_of(claims, pod) for claims, pod in objects]
        self.refusals = 0

    def _posts_of(self, claims, pod):
        fleet = self._fleet
        posts = [*((fleet.claims_path, claim) for claim in claims), (fleet.pods_path, pod)]
        return [(path, json.dumps(body).encode()) for path, body in posts]

    def __enter__(self):
        self._watcher, self._thread = KubeCaller(self._fleet.plane), ThreadPoolExecutor(1)
        path = f"/api/v1/namespaces/{self._fleet.namespace}/events?watch=1&{_REFUSALS}"
        self._watching = self._thread.submit(self._attend_refusals, self._watcher.watch(path))
        return self

    def __exit__(self, *_):
        with self._thread, contextlib.closing(self._watcher):
            self._watcher.interrupt()
            self._watching.result()

    def create_all(self, connections):
        def create(caller, posts):
            for path, body in posts:
                caller.create(path, body)

        in_parallel(partial(KubeCaller, self._fleet.plane), create, self._posts, connections)

    def _attend_refusals(self, changes):
        for change in changes:
            if change["type"] == "ADDED":
                try:
                    self._create_again(change["object"]["involvedObject"])
                except ApiError as error:
                    if error.status != _CONFLICT:  # or else it has been bound meanwhile
                        raise

    def _create_again(self, refused):
        plane, path = self._fleet.plane, f"{self._fleet.pods_path}/{refused['name']}"
        pod = plane.get(path)
        if not pod or pod["metadata"]["uid"] != refused["uid"] or "nodeName" in pod["spec"]:
            return
        released = plane.patch(path, {"metadata": {"finalizers": None}})
        if "nodeName" not in released["spec"]:
            unchanged = {"resourceVersion": released["metadata"]["resourceVersion"]}
            plane.delete(path, preconditions=unchanged)
            plane.create(self._fleet.pods_path, self._pods[refused["name"]])
            self.refusals += 1
