"""From what the driver and the host say to devices and the gate's verdict."""

import sys

from msgspec.structs import replace

from aliquot._core import gate
from aliquot._core.base import Frozen
from aliquot._core.catalogue import Model, simulated_devices
from aliquot._core.machine import MPS_SERVER_MIB, Device
from aliquot._gpu.mps_setup import MpsSetup
from aliquot._gpu.reading import Card, Reading

_OUTSIDE_UNIT = "not shared, since CUDA_VISIBLE_DEVICES in the MPS unit leaves it out"
_TURNED_OFF = replace(
    gate.MPS_SERVICE_ENABLED,
    problem="sharing is turned off with --mps off",
    fix="Leave that option out.",
)


class Survey(Frozen, frozen=True):
    reading: Reading
    setup: MpsSetup
    simulated: bool = False

    @property
    def facts(self) -> gate.GateFacts:
        cards, needs_no_daemon = self.reading.cards, self.setup.mode == "simulated"
        return gate.GateFacts(
            gpu_ids=tuple(card.uuid for card in cards),
            memory_mib={card.uuid: card.usable_mib for card in cards if card.usable_mib},
            mps_binary_present=needs_no_daemon or self.setup.program is not None,
            mps_service_enabled=self.setup.is_enabled,
            has_vgpu=any(card.is_vgpu for card in cards),
            is_linux=needs_no_daemon or sys.platform == "linux",
        )

    @property
    def verdict(self) -> gate.Verdict:
        return gate.Verdict(tuple(map(self._explained, gate.decide(self.facts).unmet)))

    def _explained(self, condition: gate.Condition) -> gate.Condition:
        cards = self.reading.cards
        if condition == gate.MPS_SERVICE_ENABLED and self.setup.mode == "off":
            return _TURNED_OFF
        if condition == gate.MPS_SERVICE_ENABLED:
            state = self.setup.unit.state if self.setup.unit else "not installed"
            return replace(condition, problem=f"{condition.problem} (the unit is {state})")
        if condition == gate.GPU_PRESENT and self.reading.fault:
            fix = "Run nvidia-smi to see the error. After a driver upgrade, reboot."
            return replace(condition, problem=self.reading.fault, fix=fix)
        if condition == gate.ALL_GPUS_HAVE_MEMORY and not cards:
            return replace(condition, fix="This follows from gpu-present; fix that first.")
        if condition == gate.ALL_GPUS_HAVE_MEMORY:
            unknown = ", ".join(f"GPU {card.index}" for card in cards if not card.usable_mib)
            return replace(condition, problem=f"the usable memory of {unknown} is unknown")
        return condition

    @property
    def devices(self) -> tuple[Device, ...]:
        unit = self.setup.unit
        held_back_mib = MPS_SERVER_MIB if self.verdict.can_share else 0
        return tuple(
            Device(
                id=card.uuid,
                index=card.index,
                model=card.name,
                memory_mib=max(0, card.usable_mib - held_back_mib) if card.usable_mib else None,
                simulated=self.simulated,
                withheld=_why_withheld(card),
                whole_only=_OUTSIDE_UNIT
                if unit and not unit.serves(card.index, card.uuid)
                else None,
            )
            for card in self.reading.cards
        )


def _why_withheld(card: Card) -> str | None:
    if card.in_mig_mode:
        return f"in MIG mode; turn that off with `nvidia-smi -i {card.index} -mig 0`"
    if card.is_prohibited:
        return f"compute is prohibited; allow it with `nvidia-smi -i {card.index} -c DEFAULT`"
    return None


def simulated_reading(models: tuple[Model, ...], machine: str) -> Reading:
    devices = simulated_devices(models, machine)
    cards = (
        Card(device.id, device.index, model.name, model.usable_mib)
        for device, model in zip(devices, models, strict=True)
    )
    return Reading("simulated", tuple(cards))
