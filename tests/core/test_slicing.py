"""Cutting slices on demand, on records alone."""

from collections import Counter
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from aliquot._core import lifecycle
from aliquot._core.catalogue import MODELS
from aliquot._core.geometry import Position
from aliquot._core.ledger import Ledger
from aliquot._core.machine import Seat
from aliquot._core.records import Container, Refusal, Shortage
from aliquot._core.spec import Share, WholeGpus
from tests.support.records import asking, book, card, ledger, mig_ledger, task

A100 = MODELS["A100-40GB"].geometry
SMALL, MEDIUM, LARGE = "1g.5gb", "2g.10gb", "3g.20gb"


def slices(*names):
    return asking(*(WholeGpus(1, name) for name in names))


def seats(placed):
    assert not isinstance(placed, Refusal), placed
    return [(s.card_id, s.position.start) for c in placed.containers for s in c.seats]


def occupy(books, name, start, task_id, gpu=0):
    held = Container("c0", seats=(Seat(f"gpu-{gpu}", Position(name, start)),))
    books.update(task(slices(name), task_id, containers=(held,)))


def layout(books, gpu=0):
    return {d.slice.start: d.profile for d in books.machine.devices if d.slice and d.index == gpu}


def cut_as_planned(books):
    """What a backend reports once it has cut the granted slices."""
    devices = tuple(
        replace(device, slice=replace(device.slice, planned=False))
        for device in books.machine.devices
    )
    books.instance = replace(books.instance, machine=replace(books.machine, devices=devices))


def test_small_slices_leave_the_half_free_that_a_4g_needs():
    books = mig_ledger({})
    assert [seats(book(slices(SMALL), books))[0][1] for _ in range(3)] == [6, 4, 5]
    assert seats(book(slices("4g.20gb"), books)) == [("gpu-0", 0)]


def test_a_card_is_filled_before_an_empty_one_is_cut():
    books = mig_ledger({}, {})
    assert {seats(book(slices(SMALL), books))[0][0] for _ in range(7)} == {"gpu-0"}
    assert seats(book(slices("7g.40gb"), books)) == [("gpu-1", 0)]


def test_a_slice_that_is_yet_to_be_cut_has_no_id_and_is_booked_all_the_same():
    books = mig_ledger({})
    assert book(slices("7g.40gb"), books).containers[0].device_ids == ()
    assert book(slices(SMALL), books).shortage is Shortage.GPU


def test_an_idle_slice_is_used_before_one_is_cut_on_any_instance():
    empty, ready = mig_ledger({}, name="empty"), mig_ledger({0: SMALL}, {}, name="ready")
    placed = book(slices(SMALL), empty, ready)
    assert (placed.instance_id, placed.containers[0].device_ids) == ("ready", ("mig-0-0",))


def test_only_the_spare_slices_that_are_in_the_way_are_merged():
    books = mig_ledger(dict.fromkeys(range(7), SMALL), own=True)
    book(slices(LARGE), books)
    assert layout(books) == {**dict.fromkeys(range(4), SMALL), 4: LARGE}


def test_a_spare_slice_moves_if_it_would_keep_the_rest_of_the_task_out():
    books = mig_ledger({0: SMALL}, own=True)
    assert seats(book(slices(SMALL, "4g.20gb"), books)) == [("gpu-0", 6), ("gpu-0", 0)]


def test_a_slice_that_aliquot_did_not_cut_is_never_merged():
    refusal = book(slices("7g.40gb"), mig_ledger({6: SMALL}))
    assert "did not cut" in refusal.detail


def test_a_slice_that_an_outsider_uses_is_neither_merged_nor_granted_whole():
    books = mig_ledger({0: "7g.40gb"}, own=True)
    (device,) = books.machine.devices
    used = replace(device, slice=replace(device.slice, used_outside=True))
    books.instance = replace(books.instance, machine=replace(books.machine, devices=(used,)))
    for name in (SMALL, "7g.40gb"):
        assert book(slices(name), books).shortage is Shortage.GPU


def test_a_spare_slice_that_is_too_full_for_a_share_is_not_passed_off_as_a_new_one():
    books = mig_ledger({6: SMALL}, own=True)
    devices = (replace(books.machine.devices[0], outside_mib=100),)
    books.instance = replace(books.instance, machine=replace(books.machine, devices=devices))
    placed = book(asking(Share(4864)), books)
    assert placed.containers[0].seats[0].position != Position(SMALL, 6)


@pytest.mark.parametrize("own", [True, False])
def test_a_fragmented_card_names_the_one_task_to_move(own):
    books = mig_ledger(dict.fromkeys((0, 1, 5), SMALL), own=own)
    for start in (0, 1, 5):
        occupy(books, SMALL, start, f"holder-{start}")
    detail = book(slices(LARGE), books).detail
    assert "fragmented" in detail
    assert [start for start in (0, 1, 5) if f"holder-{start}" in detail] == [5]
    assert ("did not cut" in detail) != own


def test_a_card_that_is_simply_full_is_not_called_fragmented():
    books = mig_ledger({})
    book(asking(WholeGpus(5, SMALL)), books)
    assert "too little room beside 5 x 1g.5gb" in book(slices(LARGE), books).detail


def test_each_container_gets_its_own_kind_of_device():
    books = mig_ledger({}, whole=[card(1)])
    placed = book(asking(WholeGpus(2, SMALL), WholeGpus(1), None, WholeGpus(1, LARGE)), books)
    assert [[s.position.profile for s in c.seats] for c in placed.containers] == [
        *([SMALL, SMALL], [], [], [LARGE])
    ]
    assert placed.containers[1].device_ids == ("gpu-1",)


def test_no_slice_is_cut_for_a_share_while_any_device_has_room():
    sliceable, plain = mig_ledger({}, name="sliceable"), ledger(card(0, 80_000), name="plain")
    assert book(asking(Share(50_000)), sliceable, plain).instance_id == "plain"
    assert book(asking(Share(25_000)), sliceable, plain).instance_id == "plain"
    cut = book(asking(Share(6000)), sliceable, plain)
    assert [seat.position.profile for seat in cut.containers[0].seats] == ["1g.10gb"]


def test_shares_fill_a_slice_that_is_yet_to_be_cut_before_another_is():
    books = mig_ledger({})
    places = [seats(book(asking(Share(1024, profile=MEDIUM)), books))[0] for _ in range(10)]
    assert list(Counter(places).values()) == [9, 1]


def test_a_slice_takes_fewer_sharers_in_proportion_to_its_compute():
    for name, most in (("1g.10gb", 6), (LARGE, 20), ("7g.40gb", 48)):
        books = mig_ledger({0: name}, strategy="single")
        assert not isinstance(book(asking(*[Share(1)] * most), books), Refusal)
        assert f"of the {most} that MPS allows" in book(asking(Share(1)), books).detail


def test_a_share_larger_than_its_profile_says_what_the_profile_holds():
    assert "4864 MiB" in book(asking(Share(5000, profile=SMALL)), mig_ledger({})).detail


def test_a_request_far_beyond_the_machine_is_refused_in_bounded_time():
    books = mig_ledger(*[{}] * 64)
    spec = asking(*(WholeGpus(60, name) for name in A100.names), WholeGpus(10**9, SMALL))
    assert book(spec, books).shortage is Shortage.GPU


def fits_somehow(names, fixed_by_card):
    """By trying every card for every slice."""
    return any(
        all(
            A100.arrange([n for n, at in zip(names, cards, strict=True) if at == index], fixed)
            is not None
            for index, fixed in enumerate(fixed_by_card)
        )
        for cards in product(range(len(fixed_by_card)), repeat=len(names))
    )


profiles = st.sampled_from([SMALL, SMALL, *A100.names])
steps = st.one_of(
    st.lists(profiles, min_size=1, max_size=3),
    st.builds(Share, st.sampled_from([1000, 4000, 9000, 30_000]), st.none(), st.none() | profiles),
    st.integers(0, 9),
    st.just("cut"),
)
fixed_layouts = st.sampled_from([{}, {}, {0: SMALL}, {5: SMALL}, {2: MEDIUM, 6: "1g.5gb+me"}])


@settings(max_examples=150)
@given(st.lists(fixed_layouts, min_size=1, max_size=2), st.lists(steps, min_size=8, max_size=25))
def test_any_history_keeps_layouts_legal_and_refuses_only_what_cannot_fit(layouts, history):
    books = mig_ledger(*layouts)
    foreign = {device.seat for device in books.machine.devices}

    def held():
        return [
            (seat, spec.gpu)
            for one in books.tasks.values()
            for spec, state in zip(one.spec.containers, one.containers, strict=True)
            for seat in state.seats
        ]

    def on_card(index, some):
        return [seat.position for seat in some if seat.card_id == f"gpu-{index}"]

    for number, step in enumerate(history):
        if step == "cut":
            cut_as_planned(books)
        elif isinstance(step, int):
            for ended in list(books.tasks.values())[step : step + 1]:
                books.update(lifecycle.finish(ended, 0.0))
        elif isinstance(step, Share):
            book(asking(step), books, task_id=str(number))
        else:
            busy = {seat for seat, _ in held()}
            to_cut = Counter(step) - Counter(seat.position.profile for seat in foreign - busy)
            fixed = [on_card(index, busy | foreign) for index in range(len(layouts))]
            placed = book(slices(*step), books, task_id=str(number))
            assert isinstance(placed, Refusal) != fits_somehow(list(to_cut.elements()), fixed)
        offered = [device.seat for device in books.machine.devices]
        assert set(offered) >= foreign | {seat for seat, _ in held()}
        assert all(A100.is_legal(on_card(index, offered)) for index in range(len(layouts)))
        for seat in offered:
            gpus = [gpu for at, gpu in held() if at == seat]
            assert all(gpu.profile in (None, seat.position.profile) for gpu in gpus)
            if len(gpus) > 1:
                room_mib = A100.profile(seat.position.profile).memory_mib
                assert sum(gpu.memory_mib for gpu in gpus) <= room_mib
        assert Ledger(books.instance, books.tasks.values()).machine == books.machine


@given(st.lists(st.sampled_from(A100.open_positions(())), max_size=4), profiles)
def test_no_other_position_for_a_new_slice_would_leave_more_of_every_profile(drawn, name):
    busy = []
    for position in drawn:
        busy += [position] * A100.is_legal([*busy, position])
    books = mig_ledger({})
    for position in busy:
        occupy(books, position.profile, position.start, str(position))
    left_open = {
        position.start: Counter(
            one.profile
            for one in A100.open_positions([*busy, position])
            if A100.profile(one.profile).is_plain
        )
        for position in A100.open_positions(busy)
        if position.profile == name
    }
    placed = book(slices(name), books)
    if left_open:
        assert not any(left_open[seats(placed)[0][1]] < other for other in left_open.values())
    else:
        assert isinstance(placed, Refusal)
