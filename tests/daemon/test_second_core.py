import os
import signal
from contextlib import closing

import pytest

from gpumarket.daemon.second_core import LEAST_BATCH, SecondCore
from tests.support.daemons import wait_for
from tests.support.records import SELLER

GOOD = [(SELLER.key, b"%d" % n, SELLER.sign(b"%d" % n)) for n in range(2 * LEAST_BATCH)]
MIXED = [(key, b"forged" if n % 3 else said, signature) for n, (key, said, signature) in enumerate(GOOD)]
VERDICTS = [n % 3 == 0 for n in range(len(GOOD))]


@pytest.fixture
def core(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    with closing(SecondCore(start_after=0)) as core:
        wait_for(lambda: all(core.check(GOOD)()) and core.helped)
        yield core


def test_a_mark_from_an_earlier_batch_passes_no_forgery(core):
    for _ in range(20):
        assert all(core.check(GOOD)())
        assert core.check(MIXED)() == VERDICTS


def test_a_frozen_child_is_not_waited_for(core):
    core.child.send_signal(signal.SIGSTOP)
    assert core.check(MIXED)() == VERDICTS


def test_a_child_that_has_gone_is_replaced(core):
    core.child.kill()
    core.child.wait()
    helped = core.helped
    wait_for(lambda: core.check(MIXED)() == VERDICTS and core.helped > helped)


def test_the_child_ends_with_the_daemon(core):
    core.child.stdin.close()
    assert core.child.wait(30) == 0


def test_a_small_market_has_no_child():
    with closing(SecondCore()) as core:
        assert core.check(MIXED)() == VERDICTS and core.child is None
