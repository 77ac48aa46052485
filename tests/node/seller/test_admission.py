"""What a seller makes of messages that no honest buyer sends."""

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from gpumarket.lease.agreement import Agreement, Limits
from gpumarket.lease.messages import LEASE_PROTOCOL, update_message
from gpumarket.node.gossip.sync import SYNC_PROTOCOL
from gpumarket.node.seller import live_leases as live_leases
from gpumarket.node.seller.admission import MAX_RESERVATIONS_PER_BUYER
from gpumarket.records.packing import pack, unpack
from gpumarket.records.record import Record
from sim.market import offer, open_market
from tests.support.records import ask


async def send(sender, seller, data, protocol=LEASE_PROTOCOL):
    return unpack(await seller.network._handlers[protocol](sender.key, data))


def reserve(buyer, match=None, **changes):
    proposal = Agreement.propose(
        buyer.identity, match or buyer.search()[0], Limits(), buyer.clock.now_ms(), "n"
    )
    record = Record.read({**proposal.record.to_json(), **changes, "sigs": []}).signed_by(buyer.identity)
    return pack({"op": "reserve", "record": record.to_json()})


@pytest.mark.parametrize(
    "changes",
    [
        {"usdPerHour": "0.000001"},
        {"size": {"cards": 0, "vcpu": 0, "ramMb": 0}},
        {"size": {"cards": 2, "vcpu": 0, "ramMb": 0}},
        {"creditWindowMs": 86_400_000},
        {"ask": ask(offer(usd="3.6")).record.to_json()},
        {"ask": None},
        {"acceptBy": "2100-01-01T00:00:00.000Z"},
        {"termMs": 0},
        {"padding": "x" * 2000},
    ],
    ids=lambda changes: next(iter(changes)),
)
async def test_a_proposal_on_the_buyers_own_terms_is_refused(seller, buyer, changes):
    assert (await send(buyer, seller, reserve(buyer, **changes)))["refused"] == "bad_message"
    assert not seller.leases()


async def test_only_its_buyer_can_speak_for_a_lease(market, seller, buyer):
    stranger = await market.add()
    assert (await send(stranger, seller, reserve(buyer)))["refused"] == "bad_message"
    lease = await buyer.rent()
    assert (await send(stranger, seller, update_message(lease)))["refused"] == "unknown_lease"


async def test_the_same_record_again_gets_its_current_state(seller, buyer):
    message = reserve(buyer)
    assert [(await send(buyer, seller, message))["state"] for _ in range(2)] == ["reserved"] * 2
    await trio.sleep(11)
    assert (await send(buyer, seller, message))["state"] == "ended"
    assert len(seller.leases()) == 1


async def test_an_old_voucher_changes_nothing(seller, buyer):
    lease = await buyer.rent()
    await trio.sleep(11)
    old = update_message(buyer.lease(lease))
    await trio.sleep(10)
    assert (await send(buyer, seller, old))["signedMs"] == buyer.lease(lease).signed_ms


async def test_reservations_are_bounded_at_once_and_on_the_disk(market):
    seller, buyer = await market.add(sells=offer(cards=64)), await market.add()
    assert seller.max_idle_leases == 10
    paid = await buyer.rent(term_ms=1000)
    debtor = await market.add()
    owed = await debtor.rent()
    debtor.crash()
    await trio.sleep(121)
    for wave in range(4):
        await trio.sleep(11)
        answers = [await send(buyer, seller, reserve(buyer, nonce=f"{wave} {n}")) for n in range(20)]
        assert sum("state" in answer for answer in answers) == MAX_RESERVATIONS_PER_BUYER
    assert len(seller.leases()) == 2 + 10 + MAX_RESERVATIONS_PER_BUYER
    assert seller.lease(paid).paid and seller.lease(owed).unpaid


async def test_a_lease_is_not_forgotten_before_its_hold_is_closed(market):
    hub = await market.add_hub()
    seller, buyer = await market.add(sells=offer(cards=64)), await market.add()
    await hub.fund(buyer.key, "100")
    assert "state" in await send(buyer, seller, reserve(buyer, hub=hub.key))
    with market.partition([seller], [hub]):
        for number in range(15):
            await trio.sleep(11)
            await send(buyer, seller, reserve(buyer, hub=hub.key, nonce=str(number)))
    await market.until(lambda: hub.balance(buyer.key)[1] == 0, 60)


KEYS = st.sampled_from(["op", "lease", "record", "voucher", "end", "signedMs", "market", "digest", "after"])
WORDS = st.sampled_from(["reserve", "start", "update", "sim", "sha256:" + "0" * 64, bytes(2048)])
JUNK = st.recursive(
    WORDS | st.none() | st.floats() | st.integers(-9, 9) | st.binary(),
    lambda inner: st.dictionaries(KEYS, inner),
)


@given(st.lists(st.binary() | JUNK.map(pack), min_size=1, max_size=5))
def test_junk_is_refused_and_counted(messages):
    async def main():
        async with open_market() as market:
            seller = await market.add(sells=offer())
            for data in messages:
                assert "refused" in await send(seller, seller, data)
                assert isinstance(await send(seller, seller, data, SYNC_PROTOCOL), list)
            counts = seller.node.context.counts
            assert counts["refused_bad_message"] + counts["refused_unknown_lease"] == len(messages)

    trio.run(main)
