"""Brings a node to its configuration: everything is checked first, and a failure is undone."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from aliquot._core.base import AliquotError, Frozen
from aliquot._gpu.mps_control import PROGRAM
from aliquot._gpu.reading import Card, Reading
from aliquot._host import presence
from aliquot._node import fitting, places, services
from aliquot._node.card_plan import CardPlan, plan_cards
from aliquot._node.cards import Cards
from aliquot._node.config import NodeConfig
from aliquot._node.profiles import check_catalogue, check_model
from aliquot._node.rendering import Rendering, render
from aliquot._node.services import ServicePlan
from aliquot._node.systemd import Systemd
from aliquot._node.tree import Edit, Entry, Tree
from aliquot._node.undo import all_or_nothing
from aliquot._node.work import Bookings, Work, find_work

_ENABLED = {"enabled": (), "enabled-runtime": ("--runtime",)}  # and systemctl's option for each


class Plan(Frozen, frozen=True):
    edits: list[Edit]
    enable: list[str]
    disable: dict[str, tuple[str, ...]]
    cards: list[CardPlan]
    services: ServicePlan
    notes: list[str]

    @property
    def steps(self) -> list[str]:
        return [
            *(f"disable {unit}" for unit in self.disable),
            *(f"enable {unit}" for unit in self.enable),
            *(step for card in self.cards for step in card.steps),
            *self.services.steps,
        ]


class Setup:
    """With a root, no unit is started or stopped. With `files_only`, no card is touched either."""

    def __init__(self, config: NodeConfig, root: Path | None, *, files_only: bool) -> None:
        self._config = config
        self._root = root
        self._files_only = files_only
        self._tree = Tree(root or Path("/"))
        self._systemd = Systemd(root)
        self._cards = Cards(self._tree, places.LAYOUT.rpartition("/")[0])

    def plan(self, ask_servers: Callable[[], Bookings]) -> Plan:
        """Changes nothing. Raises AliquotError if the node cannot be set up just now."""
        config, rendering, notes = self._config, render(self._config), list[str]()
        reading = self._read_cards(notes)
        work = find_work(reading, ask_servers() if reading.cards else Bookings({}))
        cards = []
        if reading.cards:
            cards = plan_cards(config, reading.cards, work, self._cards.turned_on())
        notes += (card.note for card in cards if card.note)
        states = {unit: self._systemd.state(unit) for unit in places.UNITS}
        is_live = not self._files_only and self._systemd.is_running()
        active = set(filter(self._systemd.is_active, places.UNITS)) if is_live else set()
        _check_masks(rendering, states)
        if is_live and places.SERVER_UNIT not in active and presence.is_claimed():
            raise AliquotError(
                f"An Aliquot server that is not {places.SERVER_UNIT} is handing out the GPUs, "
                "which must have one owner. Stop its tasks and then that server, and try again."
            )
        in_charge = active | {unit for unit, state in states.items() if state in _ENABLED}
        _check_handover(rendering, in_charge, reading, work)
        files = self._files(rendering, cards, notes)
        enable = [unit for unit in rendering.enabled if states[unit] != "enabled"]
        if states[places.PLUGIN_UNIT] in ("not-found", "static"):
            files |= fitting.plugin_link(enabled=places.PLUGIN_UNIT in enable)
            if places.PLUGIN_UNIT in enable:
                enable.remove(places.PLUGIN_UNIT)
                if states[places.PLUGIN_UNIT] == "not-found":
                    notes.append(_missing_plugin(is_live=is_live))
        edits = self._tree.edits(files)
        if not (is_live or self._root or self._files_only):
            notes.append("systemd is not running, so the units start at the next boot.")
        return Plan(
            edits=edits,
            enable=enable,
            disable={u: _ENABLED[states[u]] for u in rendering.disabled if states[u] in _ENABLED},
            cards=cards,
            services=self._services(rendering, active, edits, cards, work, notes)
            if is_live
            else ServicePlan(),
            notes=notes,
        )

    def _read_cards(self, notes: list[str]) -> Reading:
        try:
            reading = Reading() if self._files_only else self._cards.read()
        except AliquotError as error:
            raise AliquotError(f"{error} To write the files anyway, add --files-only.") from error
        if reading.cards:
            check_model(self._config)
            return reading
        check_catalogue(self._config)
        why = "The GPUs were left alone" if self._files_only else "No NVIDIA GPU was found"
        if self._config.uses_mig:
            notes.append(f"{why}, so the MIG layout is made at boot.")
        elif not self._files_only:
            notes.append(f"{why}.")
        return reading

    def _files(
        self, rendering: Rendering, cards: list[CardPlan], notes: list[str]
    ) -> dict[str, Entry]:
        files: dict[str, Entry] = dict.fromkeys(rendering.unwanted)
        files |= {path: text.encode() for path, text in rendering.files.items()}
        if {places.SERVER_UNIT, places.LAYOUT_UNIT}.intersection(rendering.enabled):
            files |= fitting.program_link(self._tree, notes)
        return files | {places.MPS_FITTING: fitting.mps_drop_in(self._tree, cards, notes)}

    def _services(
        self,
        rendering: Rendering,
        active: set[str],
        edits: list[Edit],
        cards: list[CardPlan],
        work: Work,
        notes: list[str],
    ) -> ServicePlan:
        wanted = set(rendering.enabled)
        if places.MPS_UNIT not in active and not fitting.find_program(self._tree, PROGRAM):
            wanted.remove(places.MPS_UNIT)
            notes.append(f"{PROGRAM} is not installed, so GPUs cannot be shared yet.")
        # Slices have daemons of their own.
        whole = (plan.card for plan in cards if not plan.card.in_mig_mode)
        plan = services.plan_services(
            wanted=wanted,
            active=active,
            stale=services.stale_units(self._tree, edits),
            cards_change=any(card.steps for card in cards),
            cards_are_disrupted=any(card.disrupts for card in cards),
            mps_has_work=bool(work.bookings.unasked) or any(map(work.on_card, whole)),
        )
        notes += (
            f"{unit} keeps its old settings, since a restart would kill its clients. Apply again "
            "when the GPUs are idle."
            for unit in plan.put_off
        )
        return plan

    def check_permission(self, plan: Plan) -> None:
        if self._root is None and os.geteuid() and (plan.edits or plan.steps):
            raise AliquotError("Setting up a node needs root. Run this with sudo.")
        for edit in plan.edits:
            self._tree.check_writable(edit.path)

    def carry_out(self, plan: Plan, fix_layouts: Callable[[], None]) -> list[Card]:
        """Return the cards whose mode waits for a reset."""
        systemd, tree = self._systemd, self._tree
        with all_or_nothing() as undo:
            services.stop_units(plan.services, systemd, undo)
            if plan.services.stale:
                undo.append(partial(systemd.do, "daemon-reload"))
            for unit, options in plan.disable.items():
                systemd.do("disable", unit, "--no-reload", *options)
                undo.append(partial(systemd.do, "enable", unit, "--no-reload", *options))
            for edit in (*tree.edits(services.stale_marks(plan.services)), *plan.edits):
                tree.make(edit, undo)
            for unit in plan.enable:
                systemd.do("enable", unit, "--no-reload")
                undo.append(partial(systemd.do, "disable", unit, "--no-reload"))
            pending = self._cards.change(self._config, plan.cards)
        try:
            fix_layouts()
        finally:
            services.start_units(plan.services, systemd, tree)
        return pending


def _missing_plugin(*, is_live: bool) -> str:
    problem = f"{places.PLUGIN_UNIT} is not installed"
    if is_live:
        raise AliquotError(
            f"{problem}, so the GPUs would have no owner. Install it, or add --owner aliquot."
        )
    return f"{problem}. It is enabled, and starts at the first boot after you install it."


def _check_masks(rendering: Rendering, states: dict[str, str]) -> None:
    for unit, state in states.items():
        is_needed = unit in rendering.enabled or places.unit_file(unit) in rendering.files
        if is_needed and state.startswith("masked"):
            raise AliquotError(f"{unit} is masked. Run `systemctl unmask {unit}`, and try again.")


def _check_handover(
    rendering: Rendering, in_charge: set[str], reading: Reading, work: Work
) -> None:
    """A new owner would not know of the old one's grants."""
    for unit in in_charge.intersection(rendering.disabled, places.OWNER_UNITS.values()):
        if work.bookings.unasked:
            raise AliquotError(f"Cannot tell whether the GPUs have work: {work.bookings.unasked}")
        for card in reading.cards:
            if users := work.on_card(card):
                raise AliquotError(
                    f"Cannot take the GPUs from {unit}, since GPU {card.index} is in use by "
                    f"{', '.join(users)}. Stop that work, and try again."
                )
