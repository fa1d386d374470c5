import pytest

from aliquot._core import lifecycle
from aliquot._core.records import Refusal, Shortage, Stop, StopCause
from aliquot._core.spec import AllGpus, Share, WholeGpus
from tests.support.records import asking, book, card, ledger


def granted(task):
    return [container.device_ids for container in task.containers]


def test_with_no_history_a_share_takes_the_tightest_gpu_that_has_room():
    books = ledger(card(0, 9000), card(1, 3000), card(2, 5000))
    assert granted(book(asking(Share(4000)), books)) == [("gpu-2",)]
    assert granted(book(asking(Share(1000)), books)) == [("gpu-2",)]


def test_the_tightest_gpu_is_sought_across_instances():
    roomy, tight = ledger(card(0, 9000), name="roomy"), ledger(card(0, 5000), name="tight")
    assert book(asking(Share(4000)), roomy, tight).instance_id == "tight"


def test_a_whole_gpu_is_the_smallest_idle_one():
    assert granted(book(asking(WholeGpus(1)), ledger(card(0, 9000), card(1, 3000)))) == [("gpu-1",)]


def test_a_policy_chooses_among_the_places_that_fit_and_is_obeyed():
    class Loosest:
        def costs(self, ask, stock, moves):
            self.offered = [move.taken[0].free_mib for move in moves]
            return [-free_mib for free_mib in self.offered]

    books, policy = ledger(card(0, 5000), card(1, 9000), card(2, 3000)), Loosest()
    assert granted(book(asking(Share(4000)), books, policy=policy)) == [("gpu-1",)]
    assert policy.offered == [5000, 9000]


def test_a_request_to_stop_frees_nothing():
    books = ledger(card())
    task = book(asking(WholeGpus(1)), books)
    books.update(lifecycle.request_stop(task, Stop(StopCause.USER, "", 1.0)))
    assert book(asking(Share(1)), books).shortage is Shortage.GPU


def test_outside_memory_counts_in_placement_but_not_in_what_remains():
    books = ledger(gpu := card(0, 10_000, outside_mib=5000))
    assert "other processes hold 5000 MiB" in book(asking(Share(5001)), books).detail
    book(asking(Share(5000)), books)
    assert (books.remaining_mib(gpu), books.free_mib(gpu)) == (5000, 0)


@pytest.mark.parametrize(("outside_mib", "blocks"), [(400, False), (5000, True)])
def test_only_a_large_outside_holder_blocks_a_dedicated_grant(outside_mib, blocks):
    outcome = book(asking(WholeGpus(1)), ledger(card(outside_mib=outside_mib)))
    assert isinstance(outcome, Refusal) == blocks


@pytest.mark.parametrize("gpu", [Share(1), WholeGpus(1), AllGpus()])
def test_a_withheld_gpu_is_never_granted(gpu):
    broken = card(0, 100, withheld="it fell off the bus")
    assert "it fell off the bus" in book(asking(gpu), ledger(broken)).detail
    assert granted(book(asking(gpu), ledger(broken, card(1)))) == [("gpu-1",)]


def test_a_gpu_that_cannot_be_shared_just_now_can_be_had_whole():
    books = ledger(card(sharing_fault="the daemon is down"))
    assert "the daemon is down" in book(asking(Share(1)), books).detail
    assert granted(book(asking(WholeGpus(1)), books)) == [("gpu-0",)]


def test_a_refusal_for_the_capability_gives_every_blocker_and_whole_gpus_still_run():
    books = ledger(card(), sharing_blockers=("no daemon", "a vGPU"))
    refusal = book(asking(Share(1)), books)
    assert refusal.shortage is Shortage.CAPABILITY
    assert "no daemon; a vGPU" in refusal.detail
    assert granted(book(asking(WholeGpus(1)), books)) == [("gpu-0",)]


def test_without_an_engine_only_plain_processes_are_placed():
    books = ledger(engine_absence="none was found")
    assert book(asking(None), books).shortage is Shortage.CAPABILITY
    assert granted(book(asking(None, image="host"), books)) == [()]


def test_a_refusal_names_the_nearest_miss_and_where_the_largest_share_is():
    fleet = [
        ledger(card(0, 90_000), name="draining", status="draining"),
        ledger(card(0, 7000), name="no-cpu", cpu_units=1),
        ledger(card(0, 1000), name="small"),
        ledger(card(0, 3000), name="nearest"),
    ]
    refusal = book(asking(Share(4000), cpu_units=2), *fleet)
    assert (refusal.instance_id, refusal.shortage) == ("nearest", Shortage.GPU)
    assert refusal.detail == (
        "needs 4000 MiB on one GPU, but GPU 0 has 3000 MiB free. "
        "The largest share still free is 7000 MiB on GPU 0 of no-cpu."
    )
