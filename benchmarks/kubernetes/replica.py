"""`aliquot serve --backend kubernetes` as a process, which may take minutes to start."""

import configparser
import json

import psutil

from benchmarks.kubernetes.errors import BenchmarkError
from tests.support.needs import eventually
from tests.support.workspace import Workspace

_START_S = 600


class Replica:
    """Once entered, it is the active one or stands by."""

    def __init__(self, fleet):
        self._kubeconfig = fleet.plane.kubeconfig(fleet.namespace)

    def __enter__(self):
        self._workspace = Workspace()
        self._log = self._workspace.root / "server.log"
        options = ("--port=0", "--backend=kubernetes", f"--kubeconfig={self._kubeconfig}")
        with self._log.open("w") as log:
            self._child = self._workspace.spawn("serve", *options, stderr=log)
        self.process = psutil.Process(self._child.pid)
        self._note = self._workspace.state / "server.json"
        try:
            eventually(self._is_listening, "the server to start", _START_S)
        except BaseException:
            self.__exit__()
            raise
        self.endpoint = json.loads(self._note.read_text())["endpoint"]
        credentials = configparser.ConfigParser()
        credentials.read(self._workspace.state / "credentials")
        self.key = dict(credentials["aliquot"])
        return self

    def __exit__(self, *_):
        self.kill()
        self._note.unlink(missing_ok=True)
        self._workspace.close()

    def _is_listening(self):
        if self._child.poll() is not None:
            raise BenchmarkError(f"the server has ended: {self.log[-2000:]}")
        return self._note.exists()

    @property
    def log(self):
        return self._log.read_text()

    def kill(self):
        self._child.kill()
        self._child.wait()
