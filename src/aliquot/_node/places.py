"""The units and paths of a node that has been set up."""

from aliquot._node.config import Owner

SERVER_UNIT = "aliquot.service"
LAYOUT_UNIT = "aliquot-mig-layout.service"
MPS_UNIT = "nvidia-mps.service"
PLUGIN_UNIT = "nvidia-device-plugin.service"
UNITS = (LAYOUT_UNIT, MPS_UNIT, SERVER_UNIT, PLUGIN_UNIT)  # in the order in which they start
METRICS_UNITS = ("nvidia-dcgm.service", "nvidia-dcgm-exporter.service")
OWNER_UNITS: dict[Owner, str] = {"aliquot": SERVER_UNIT, "device-plugin": PLUGIN_UNIT}

UNIT_DIRECTORY = "/etc/systemd/system"
WANTS_DIRECTORY = f"{UNIT_DIRECTORY}/multi-user.target.wants"
ENVIRONMENT = "/etc/aliquot/node.env"
LAYOUT = "/etc/aliquot/mig-layout.toml"
PRESET = "/etc/systemd/system-preset/10-aliquot.preset"
PLUGIN_OVERRIDE = f"{UNIT_DIRECTORY}/{PLUGIN_UNIT}.d/10-device-plugin-config.conf"
PLUGIN_METRICS = f"{UNIT_DIRECTORY}/{PLUGIN_UNIT}.d/20-aliquot-metrics.conf"
MPS_FITTING = f"{UNIT_DIRECTORY}/{MPS_UNIT}.d/10-aliquot-this-machine.conf"
MPS_PIPES = "/run/nvidia-mps"


def unit_file(unit: str) -> str:
    return f"{UNIT_DIRECTORY}/{unit}"
