"""A container of the chart as a process: its own variables and token, and nothing to write to
but its mounts and the workspace."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from tests.support.needs import need_program, need_root
from tests.support.workspace import ALIQUOT

_SCRIPT = """set -e
workspace=$1 account=$2 pipes=$3; shift 3
mount --bind "$workspace" "$workspace"
mount -t tmpfs none /run
mkdir -p /run/secrets/kubernetes.io
cp -r "$account" /run/secrets/kubernetes.io/serviceaccount
[ -z "$pipes" ] || { mkdir /run/aliquot; mount --bind "$pipes" /run/aliquot; }
for path in /run /tmp /var/tmp /; do
    mountpoint -q $path || mount --rbind $path $path
    mount -o remount,bind,ro $path
done
exec "$@"
"""


@contextlib.contextmanager
def read_only_pod(workspace, plane, spec, arguments, *, namespace, token="", **options):
    need_root()
    (only,) = spec["containers"]
    assert only["securityContext"]["readOnlyRootFilesystem"]
    account = Path(tempfile.mkdtemp(dir=workspace.root))
    files = {"token": token, "namespace": namespace, "ca.crt": plane.ca_file.read_text()}
    for name, text in files.items():
        (account / name).write_text(text)
    (pipes := workspace.root / "node-run").mkdir(exist_ok=True)
    has_pipes = any(mount["mountPath"] == "/run/aliquot" for mount in only["volumeMounts"])
    # What the workspace sets beside Aliquot's own variables stands in for the node's driver.
    env = {name: value for name, value in workspace.env.items() if not name.startswith("ALIQUOT_")}
    env |= {
        "HOME": "/",
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(plane.port),
        **{one["name"]: one["value"] for one in only["env"] if "value" in one},
    }
    shell = [need_program("unshare"), "--mount", "sh", "-c", _SCRIPT, "sh"]
    command = [*shell, workspace.root, account, pipes if has_pipes else "", *ALIQUOT, *arguments]
    with subprocess.Popen(command, env=env, cwd="/", **options) as process:
        try:
            yield process
        finally:
            process.terminate()
