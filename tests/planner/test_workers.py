import multiprocessing
import os
import sys

import pytest

from aliquot._cli.plan_progress import progress
from aliquot._core.base import AliquotError
from aliquot._planner.planning import Question, make_plan
from aliquot._planner.sizing import Quote
from aliquot._planner.workers import Work, run_all
from tests.support.plans import POLICIES, during, node, share

forks = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux only")


@forks
def test_replays_side_by_side_give_what_they_give_in_turn():
    jobs = [share(150 + 70 * n, f"t{n}", **during(n, 8)) for n in range(12)]
    question = Question([node(2), node(1)], jobs, POLICIES, 130, 2, Quote("A30"), True)
    seen = []
    assert make_plan(question, seen.append, processes=2) == make_plan(question, processes=1)
    assert seen == sorted(seen)
    assert seen[-1] == 1


def endless(tick):
    while True:
        tick(0)


def refusing(_):
    raise AliquotError("no such luck")


@forks
@pytest.mark.parametrize(
    ("failing", "message"), [(refusing, "no such luck"), (lambda _: os._exit(9), "the status 9")]
)
def test_a_worker_that_fails_ends_the_others(failing, message):
    with pytest.raises(AliquotError, match=message):
        run_all([Work(endless, 1), Work(failing, 1)], lambda _: None, 2)
    assert not multiprocessing.active_children()


def test_progress_off_a_terminal_is_a_few_plain_lines_after_a_quiet_start(capsys):
    now = 0
    with progress(lambda: now) as show:
        for now in range(30):
            show(now / 100)
    assert capsys.readouterr().err.splitlines() == [
        f"aliquot: replaying: {n}% done after {n} s" for n in (2, 12, 22)
    ]
