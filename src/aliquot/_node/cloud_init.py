"""A rendering as cloud-init user data."""

import yaml

from aliquot._node import places
from aliquot._node.rendering import Rendering

FILE_NAME = "cloud-init.yaml"


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _restart(unit: str) -> str:
    if unit != places.LAYOUT_UNIT:
        return f"systemctl restart {unit} --no-block"  # it may be ordered after cloud-init
    explain = f"journalctl --no-pager -n 20 -u {unit}"
    return f"systemctl restart {unit} || {{ aliquot_layout_failed=1; {explain}; }}"


def user_data(rendering: Rendering) -> str:
    # A command for each unit, since systemctl gives up on all of them if one is not installed.
    commands = ["systemctl daemon-reload"]
    for unit in rendering.disabled:
        if unit in places.OWNER_UNITS.values():
            commands.append(f"systemctl disable --now {unit} || true")
    commands += [f"systemctl enable {unit}" for unit in rendering.enabled]
    # Restarted, since the image may have started one with other settings.
    commands += map(_restart, rendering.enabled)
    if places.LAYOUT_UNIT in rendering.enabled:
        commands.append('test -z "$aliquot_layout_failed"')  # only the last status counts
    files = [
        {"path": path, "permissions": "0644", "content": content}
        for path, content in rendering.files.items()
    ]
    document = {"write_files": files, "runcmd": commands}
    return "#cloud-config\n" + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=200)
