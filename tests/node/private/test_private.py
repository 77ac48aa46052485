"""A private market, in the simulator."""

import pytest
import trio

from gpumarket.market.membership import LIFE_MS, Revocations
from gpumarket.records.errors import CannotDo
from gpumarket.records.packing import pack
from sim.actors.members import Club
from sim.market import offer


@pytest.fixture
async def club(market):
    await market.add_hub()
    made = Club(market)
    await made.machine.start()
    return made


async def test_an_outsider_sees_no_ask_and_gets_no_lease_even_with_an_ask_in_hand(market, club):
    seller = await club.add(sells=offer())
    outsider = await market.add(peers=[club.machine, seller])
    await market.hub.fund(outsider.key, "5")
    await trio.sleep(200)
    assert not outsider.search()
    outsider.node.feed.learn([seller.node.listings.asks()[0].packed])
    with pytest.raises(CannotDo, match="not_a_member"):
        await outsider.rent()


async def test_a_share_holds_across_sellers_and_comes_back_with_each_release(club):
    for _ in range(3):
        await club.add(sells=offer(cards=2))
    buyer, outcomes = await club.add(max_cards=2, credit="5"), []

    async def rent():
        try:
            outcomes.append(await buyer.rent())
        except CannotDo as error:
            outcomes.append(str(error))

    async with trio.open_nursery() as nursery:
        for _ in range(6):
            nursery.start_soon(rent)
    leases = [each for each in outcomes if not isinstance(each, str)]
    assert len(leases) == 2 and "your share of this market is 2" in str(outcomes)
    for _ in range(10):
        await buyer.release(leases.pop(0))
        leases.append(await buyer.rent())


async def test_members_trade_while_the_operator_is_away_and_each_seller_keeps_the_cap(market, club):
    seller, buyer = await club.add(sells=offer(cards=4)), await club.add(max_cards=1, credit="5")
    market.fabric.link(seller.key, buyer.key)
    club.machine.crash()
    buyer.crash()
    await buyer.start()
    await trio.sleep(600)
    await buyer.rent()
    with pytest.raises(CannotDo, match="your share"):
        await buyer.rent()


async def test_a_revocation_reaches_a_seller_that_was_down_through_another_member(market, club):
    seller, buyer, other = await club.add(sells=offer()), await club.add(credit="5"), await club.add()
    market.fabric.link(seller.key, other.key)
    lease = await buyer.rent()
    seller.crash()
    club.revoke(buyer)
    await trio.sleep(3)
    club.machine.crash()
    await seller.start()
    await market.until(lambda: buyer.lease(lease).settled)
    assert buyer.lease(lease).reason == "reclaimed" and buyer.lease(lease).paid == seller.lease(lease).paid


async def test_a_membership_is_renewed_until_it_is_revoked_and_a_new_invite_lets_it_back(market, club):
    member = await club.add()
    first_ms = member.node.gate.own.expires_ms
    await trio.sleep(3700)
    assert first_ms < member.node.gate.own.expires_ms <= member.clock.now_ms() + LIFE_MS
    club.revoke(member)
    await market.until(lambda: not member.network.peers(), 5)
    await club.relent()
    await member.start()
    await market.until(member.network.peers, 10)


async def test_starting_credit_is_granted_once_through_crashes_of_the_hub_and_the_operator(market, club):
    market.hub.crash()
    member = await club.add(credit="5")
    club.machine.crash()
    await market.hub.start()
    for _ in range(2):
        await club.machine.start()
        await trio.sleep(30)
        club.machine.store.members.save(
            club.machine.store.members.with_key(member.key)._replace(credited=False)
        )
        club.machine.crash()
    assert market.hub.balance(member.key) == (5_000_000, 0)


async def test_a_padded_list_of_revocations_is_not_passed_on(market, club):
    member = await club.add()
    record = Revocations.write(club.machine.identity, "sim", [], 2**50, 0).record.to_json()
    record["sigs"][0]["padding"] = "x" * 200_000
    member.node.gate.examine(club.machine.key, pack({"revocations": record}))
    assert len(member.node.gate.credentials()) < 1000
