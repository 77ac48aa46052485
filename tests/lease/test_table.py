from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from gpumarket.lease.end import End, Reason
from gpumarket.lease.events import events_between
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.table import TABLE, IllegalStep, State, Step
from gpumarket.lease.voucher import Voucher
from gpumarket.store.store import Store
from tests.support.records import BUYER, NOW, SELLER, agreement

DEAL = agreement(term_ms=1000)
MOVES = {
    "grant": lambda lease, _: lease.grant(DEAL.record.signed_by(SELLER)),
    "start": lambda lease, _: lease.start(),
    "run": lambda lease, _: lease.run(NOW),
    "serve": lambda lease, ms: lease.serve(ms) if lease.state is State.RUNNING else lease,
    "pay": lambda lease, ms: lease.pay(Voucher.write(BUYER, DEAL, ms, NOW)) if lease.started_ms else lease,
    "release": lambda lease, ms: lease.end(Role.BUYER, End.write(BUYER, DEAL, Reason.RELEASED, ms, NOW)),
    "reclaim": lambda lease, _: lease.end(
        Role.SELLER, End.write(SELLER, DEAL, Reason.RECLAIMED, lease.served_ms, NOW)
    ),
}
# Some of the way to "running" first, or few walks would get there.
WALKS = st.tuples(
    st.integers(0, 3), st.lists(st.tuples(st.sampled_from(list(MOVES)), st.integers(0, 1000)), max_size=12)
)


@given(st.sampled_from(Role), WALKS)
def test_any_steps_only_move_a_lease_forward_and_tell_each_thing_once(role, walk):
    head, moves = walk
    store, lease, events = Store(None), Lease(role, DEAL, "X1"), []
    with store.atomic():
        store.leases.save(None, lease)
    for move, total_ms in [(name, 0) for name in list(MOVES)[:head]] + moves:
        old = lease
        with suppress(IllegalStep):
            lease = MOVES[move](old, total_ms)
        assert list(State).index(lease.state) >= list(State).index(old.state)
        assert lease.paid >= old.paid and lease.billed_ms <= min(lease.signed_ms, lease.served_ms)
        assert lease.payable_ms(total_ms) <= min(total_ms, lease.served_ms)
        assert lease.reason == ("reclaimed" if lease.seller_end else "released" if lease.ended else None)
        assert old.buyer_end in (None, lease.buyer_end) and old.seller_end in (None, lease.seller_end)
        with store.atomic():
            store.leases.save(old, lease)
        assert store.leases.get(lease.id) == lease
        events += events_between(old, lease)
    assert len({event.id for event in events}) == len(events)
    assert sum(".ended." in event.type for event in events) == (lease.granted and lease.ended)
    store.close()


def test_every_state_can_end_and_nothing_leaves_the_end():
    assert all(steps[Step.END] is State.ENDED for steps in TABLE.values())
    assert set(TABLE) == set(State) and set(TABLE[State.ENDED].values()) == {State.ENDED}
