"""The images of a real node, as an archive for containerd to import."""

import hashlib
import io
import json
import platform
import tarfile

from tests.support.driver import compile_standins
from tests.support.engines import IMAGE, root_file_system

SANDBOX_IMAGE = "localhost/pause:1"
COMMANDS = {IMAGE: ["sh"], SANDBOX_IMAGE: ["sleep", "2147483647"]}


def write_image_archive(directory):
    """Both images have the files of the engines' image, and differ only in their command."""
    layer = root_file_system(compile_standins(directory))
    machine = platform.machine()
    files, manifest = {"layer.tar": layer}, []
    for index, (name, command) in enumerate(COMMANDS.items()):
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine),
            "os": "linux",
            "config": {"Env": ["PATH=/bin"], "Cmd": command},
            "rootfs": {
                "type": "layers",
                "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"],
            },
        }
        files[f"{index}.json"] = json.dumps(config).encode()
        manifest.append({"Config": f"{index}.json", "RepoTags": [name], "Layers": ["layer.tar"]})
    files["manifest.json"] = json.dumps(manifest).encode()

    archive = directory / "images.tar"
    with tarfile.open(archive, "w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return archive
