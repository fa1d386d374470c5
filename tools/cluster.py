"""Runs the tests' Kubernetes cluster until Ctrl-C. Start it with `make cluster`."""

import contextlib
import os
import signal
import sys

import pytest

from tests.support.kube.control_plane import ControlPlane
from tests.support.kube.real_node import IMAGE, RealNode

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def stop(*_):
    for number in STOP_SIGNALS:  # a second one must not cut the clean-up short
        signal.signal(number, signal.SIG_IGN)
    sys.exit()


def describe_node(node):
    return f"""The node {node.name} is ready, and has the image {IMAGE}. Give it GPUs with:

  aliquot node agent --node-name {node.name} --kubelet-dir {node.kubelet_dir} \\
    --cdi-dir {node.cdi_dir} --state-dir {node.root}/agent --simulate 2xL4
"""


def run():
    with contextlib.ExitStack() as running:
        plane = running.enter_context(contextlib.closing(ControlPlane().start()))
        print(f"The control plane is ready at {plane.url}. In each terminal, run:\n")
        print(f"  export KUBECONFIG={plane.kubeconfig()}\n")
        if os.geteuid() == 0:
            print(describe_node(running.enter_context(contextlib.closing(RealNode(plane).start()))))
        else:
            print("It has no node, so no Pod will run: a kubelet needs root.\n")
        print("Serve the ECS API with:\n")
        print(f"  aliquot serve --backend kubernetes --state-dir {plane.root}/server\n")
        print("Ctrl-C stops the cluster and removes its files.", flush=True)
        while True:
            signal.pause()


def main():
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    try:
        run()
    except (pytest.skip.Exception, pytest.fail.Exception) as missing:
        sys.exit(f"The cluster {missing.msg}. CONTRIBUTING.md says how to install it.")


if __name__ == "__main__":
    main()
