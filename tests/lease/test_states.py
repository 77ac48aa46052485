"""The tables of paying and serving, with no node around them."""

import pytest

from gpumarket.lease import paying, serving
from gpumarket.lease.jobs.job import START_WITHIN_MS
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.paying import Paying
from gpumarket.lease.serving import GRACE_MS, Service, Serving
from gpumarket.lease.voucher import Voucher
from tests.support.records import BUYER, NOW, agreement


def reached_from(table, state):
    return {state, *(each for after in table[state].values() for each in reached_from(table, after))}


@pytest.mark.parametrize(("module", "first"), [(paying, Paying.ACTIVE), (serving, Serving.RESERVED)])
def test_every_state_is_reached_and_none_is_returned_to(module, first):
    assert reached_from(module.TABLE, first) == set(type(first))  # A circle would never return.


def test_a_late_cue_does_not_revive_a_lease_that_was_given_up():
    for state in paying.ENDS_AS:
        assert {paying.after(state, cue) for cue in paying.Cue} == {state}
    assert paying.after(Paying.LEAVING, paying.Cue.JOB_AWAITED) is Paying.LEAVING


def reserved(**limits):
    made = agreement(**limits)
    return Service(Lease(Role.SELLER, made, "H100").grant(made.record), 0)


def running(**limits):
    service = reserved(**limits)
    service.lease = service.lease.start().run(NOW)
    service.run(0)
    return service


def end_of(service, each_second=lambda _: None):
    for steady_ms in range(0, 10**7, 1000):
        each_second(steady_ms)
        service.advance(steady_ms)
        if reason := service.due(service.lease, steady_ms):
            return steady_ms, reason
    return None


def test_a_reservation_lapses():
    assert end_of(reserved()) == (10_000, "lost")


def test_a_job_is_awaited_only_while_its_buyer_is_heard_and_only_so_long():
    silent, heard = reserved(for_job=True), reserved(for_job=True)
    silent.prepare(0)
    heard.moving_ms = 5000
    assert end_of(silent) == (120_000, "lost")
    assert end_of(heard, heard.prepare) == (START_WITHIN_MS + 5000, "failed")


def test_a_lease_is_served_one_credit_window_past_its_voucher_and_within_its_hold():
    paid, held = running(), running()
    paid.lease = paid.lease.pay(Voucher.write(BUYER, paid.lease.agreement, 30_000, NOW))
    held.covered_ms = 50_000
    assert (end_of(paid), end_of(held)) == ((150_000, "unpaid"), (50_000, "unpaid"))


def test_a_term_waits_a_moment_for_its_last_voucher_and_meters_none_of_that():
    service = running(term_ms=60_000)
    assert end_of(service) == (60_000 + GRACE_MS, "term")
    assert (service.state, service.meter.served_ms) == (Serving.CLOSING, 60_000)


def test_the_first_finish_fixes_the_bill_and_the_reason():
    service = running()
    assert service.finish(3000, "reclaimed") and not service.finish(4000, "completed")
    assert (end_of(service)[1], service.meter.served_ms, service.paid_until_ms(4000)) == (
        "reclaimed",
        3000,
        0,
    )
