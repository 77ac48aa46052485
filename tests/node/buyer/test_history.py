"""What a buyer keeps of its dealings, and that both sides come to call them settled."""

from dataclasses import replace

import pytest
import trio

from gpumarket.lease.messages import read_answer, report_message
from gpumarket.records.errors import CannotDo
from gpumarket.records.packing import pack, unpack
from gpumarket.schema.views import lease_json
from sim.market import offer


def is_settled(machine, lease):
    return lease_json(machine.lease(lease), machine.store.covers.get(lease.id))["settled"]


async def test_a_release_that_reaches_the_seller_late_is_settled_on_both_sides(market, seller, buyer):
    lease = await buyer.rent()
    await trio.sleep(15)
    with market.partition([buyer], [seller]):
        await buyer.release(lease)
        await trio.sleep(20)
    await market.until(lambda: is_settled(buyer, lease))
    assert seller.lease(lease).unpaid > 15_000 and is_settled(seller, lease)


async def test_a_buyer_that_pays_less_than_was_served_says_that_no_more_will_come(market, seller, buyer):
    buyer.crash_at_commit("before", skip=2)  # As it hears that the lease runs.
    with pytest.raises(CannotDo):
        await buyer.rent()
    await trio.sleep(200)
    await buyer.start()
    (lease,) = buyer.leases()
    await market.until(lambda: is_settled(buyer, lease))
    assert seller.lease(lease).unpaid > 30_000 and is_settled(seller, lease)


async def test_only_the_sellers_signature_is_kept_of_its_padded_sigs(seller, buyer):
    lease = await buyer.rent()
    answer = unpack(report_message(seller.lease(lease), with_record=True, with_voucher=False))
    own, theirs = answer["record"]["sigs"]
    answer["record"]["sigs"] = [{"alg": "x", "pad": "a" * 20_000}, own, {**theirs, "pad": "a" * 20_000}]
    proposal = replace(lease.agreement, record=replace(lease.agreement.record, sigs=(own,)))
    kept = read_answer(pack(answer), replace(lease, agreement=proposal)).countersigned
    assert kept.sigs == (own, theirs)


async def test_old_leases_that_came_to_nothing_go_with_their_intents_and_paid_ones_stay(market):
    seller = await market.add("seller", sells=offer(usd="3.6", cards=64))
    buyer = await market.add("buyer")
    paid = await buyer.rent(key="paid")
    await trio.sleep(1)
    await buyer.release(paid)
    for _ in range(3 * buyer.max_idle_leases):
        with market.partition([buyer], [seller], one_way=True), pytest.raises(CannotDo, match="no seller"):
            await buyer.rent()
        await trio.sleep(30)
    assert (
        len(buyer.leases()) == buyer.store.value("SELECT count(*) FROM intents") == buyer.max_idle_leases + 2
    )
    assert (await buyer.rent(key="paid")).id == paid.id
