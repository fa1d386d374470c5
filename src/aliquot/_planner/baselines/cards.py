"""A machine's cards, sliced or not."""

from aliquot._core.machine import Machine


def card_sizes(machine: Machine) -> list[int]:
    whole = [device.memory_mib or 0 for device in machine.devices if not device.slice]
    return whole + [card.geometry.memory_mib for card in machine.mig_cards if card.geometry]
