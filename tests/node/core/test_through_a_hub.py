"""Nodes that settle through the real hub, in the simulator. A card here costs a micro-dollar a millisecond."""

from decimal import Decimal

import pytest
import trio

from gpumarket.hub.redemption import Redemption
from gpumarket.lease.lease import Role
from gpumarket.market.listing import Choices, offers_to_sell
from gpumarket.market.search.request import Request
from gpumarket.node.buyer.shortlist import Shortlist
from gpumarket.node.core.wallet import Wallet
from gpumarket.records.errors import BadInput, CannotDo
from sim.market import offer
from tests.support.planting import wrap


@pytest.fixture
async def hub(market):
    return await market.add_hub()


@pytest.fixture
async def seller(market, hub):
    return await market.add("seller", sells=offer(usd="3.6"))


@pytest.fixture
async def buyer(market, hub, seller):
    buyer = await market.add("buyer")
    await hub.fund(buyer.key, "10")
    return buyer


async def without_a_hub(market, name):
    machine = market.machine(name)
    machine.hub = None
    await machine.start()
    await trio.sleep(1)
    return machine


async def refusal(machine, **request):
    with pytest.raises(CannotDo) as refused:
        await machine.rent(**request)
    return refused.value


async def test_both_wallets_are_exact_when_release_returns(market, hub, seller, buyer):
    lease = await buyer.rent()
    assert hub.balance(buyer.key) == (6_400_000, 3_600_000)
    await trio.sleep(35)
    assert 29_000 < hub.balance(seller.key)[0] < 31_000
    paid = (await buyer.release(lease)).paid
    assert (hub.balance(buyer.key), hub.balance(seller.key)) == ((10_000_000 - paid, 0), (paid, 0))
    await trio.sleep(1)
    assert [node.store.covers.get(lease.id).receipt.total for node in (buyer, seller)] == [paid, paid]


async def test_a_lease_goes_on_while_the_hub_is_down_and_settles_exactly_afterwards(
    market, hub, seller, buyer
):
    lease = await buyer.rent()
    await trio.sleep(15)
    hub.crash()
    await trio.sleep(55 * 60)
    assert not seller.lease(lease).ended
    paid = (await buyer.release(lease)).paid
    seller.reboot()
    await trio.sleep(5 * 3600)  # Long past redeemBy.
    await hub.start()
    await seller.start()
    await trio.sleep(10)
    assert paid > 3_300_000
    assert (hub.balance(buyer.key), hub.balance(seller.key)) == ((10_000_000 - paid, 0), (paid, 0))


async def test_a_seller_stops_when_its_hold_runs_out_and_is_paid_for_all_of_it(market, hub, seller, buyer):
    lease = await buyer.rent()
    await trio.sleep(0.2)  # Its first voucher makes the hold firm.
    hub.crash()
    await trio.sleep(3610)
    assert seller.lease(lease).reason == "unpaid"
    assert 3_598_000 < seller.lease(lease).paid <= 3_600_200
    await hub.start()
    await trio.sleep(10)
    assert hub.balance(seller.key) == (seller.lease(lease).paid, 0)


async def test_a_seller_is_paid_from_the_last_voucher_alone_after_the_buyer_vanishes(
    market, hub, seller, buyer
):
    lease = await buyer.rent()
    await trio.sleep(0.2)
    hub.crash()
    await trio.sleep(45)
    buyer.crash()
    await trio.sleep(200)
    await hub.start()
    await trio.sleep(10)
    last = seller.lease(lease)
    assert (last.reason, [seen.paid for seen in hub.seen.holds[lease.id][2:]]) == (
        "unpaid",
        [last.voucher.ms],
    )
    await trio.sleep(2 * 3600)
    assert hub.balance(buyer.key) == (10_000_000 - last.voucher.ms, 0)


async def test_a_lease_ends_when_the_money_does_and_spends_all_of_it(market, hub, seller):
    buyer = await market.add("buyer")
    await hub.fund(buyer.key, "3.7")
    lease = await buyer.rent()
    await trio.sleep(3720)
    assert buyer.lease(lease).reason == "unpaid"
    assert (hub.balance(buyer.key), hub.balance(seller.key)) == ((0, 0), (3_700_000, 0))


async def test_too_little_balance_is_said_before_any_card_is_reserved(market, hub, seller):
    buyer = await market.add("buyer")
    await hub.fund(buyer.key, "1")
    error = await refusal(buyer)
    assert (error.code, seller.leases(), buyer.leases()) == ("insufficient_funds", [], [])
    assert "needs $3.60 at the hub, for 1h of rent, and $1.00 is free: $2.60 too little" in str(error)
    assert (await buyer.rent(budget="1")).agreement.hub == hub.key


async def test_a_cheap_ask_that_wants_too_large_a_hold_is_passed_over(market, hub, seller, buyer):
    await market.add("greedy", sells=offer(usd="1"), credit_window_ms=86_400_000)
    assert (await buyer.rent()).agreement.seller == seller.key


async def test_a_buyer_whose_seller_vanishes_gets_a_receipt_and_the_rest_of_its_money(
    market, hub, seller, buyer
):
    lease = await buyer.rent()
    await trio.sleep(35)
    seller.crash()
    await trio.sleep(2 * 3600)
    paid = buyer.lease(lease).paid
    assert (buyer.store.covers.get(lease.id).receipt.total, hub.balance(buyer.key)) == (
        paid,
        (10_000_000 - paid, 0),
    )


async def test_a_claim_that_the_hub_will_not_take_holds_up_no_other(market, hub, buyer, monkeypatch):
    rig = await market.add("rig", sells=offer("T4", "1", cards=3))
    leases = [await buyer.rent(gpu="T4") for _ in range(3)]

    def redeem(original, self, claims):
        if leases[0].id in str(claims):
            raise BadInput("no.")
        return original(self, claims)

    wrap(monkeypatch, Redemption, "redeem", redeem)
    hub.crash()
    await trio.sleep(15)
    await hub.start()
    await trio.sleep(60)
    assert [rig.store.covers.get(lease.id).cleared_ms > 10_000 for lease in leases] == [False, True, True]


async def test_a_seller_starts_nothing_without_a_hold(market, hub, seller, monkeypatch):
    async def never_mind(*_):
        pass

    monkeypatch.setattr(Wallet, "require_funds", never_mind)
    buyer = await market.add("buyer")
    assert "(unfunded)" in str(await refusal(buyer))
    await hub.fund(buyer.key, "10")
    await trio.sleep(1)
    with market.partition([hub], [seller], one_way=True):
        assert "got no hold" in str(await refusal(buyer))
    await trio.sleep(10)
    assert not any(lease.granted for lease in seller.leases())
    assert hub.balance(buyer.key) == (10_000_000, 0)


async def spent(market, hub):
    """A buyer whose money has all been held since it last saw its balance."""
    await market.add("other", sells=offer("T4", usd="3.6"))
    buyer = await market.add("spent")
    await hub.fund(buyer.key, "3.6")
    await buyer.rent(gpu="T4")
    return buyer


@pytest.fixture
def statements(monkeypatch):
    """One entry for each time that a node asks the hub for its balance."""
    asked = []
    wrap(monkeypatch, Wallet, "statement", lambda original, *args: asked.append(1) or original(*args))
    return asked


async def test_a_buyer_that_can_pay_asks_for_its_balance_only_once(buyer, statements):
    for _ in range(3):
        await buyer.release(await buyer.rent())
    assert len(statements) == 1


async def test_a_buyer_whose_balance_has_run_low_hears_why_and_troubles_a_seller_only_once(
    market, hub, seller
):
    buyer = await spent(market, hub)
    for _ in range(3):
        await market.until(buyer.search)
        assert "$3.60 too little" in str(await refusal(buyer))
    assert len(seller.leases()) == 1 and not buyer.node.track_records.has_missed(seller.key)
    await hub.fund(buyer.key, "10")
    assert (await buyer.rent()).state == "running"


async def test_a_hub_that_is_down_is_named_and_no_seller_is_blamed(market, hub, seller, buyer):
    await buyer.release(await buyer.rent())
    hub.crash()
    assert (await refusal(buyer)).code == "hub_unreachable"
    assert not buyer.node.track_records.has_missed(seller.key)


async def test_a_buyer_whose_balance_has_run_low_still_gets_the_cheapest_seller_in_ious(market, hub, seller):
    friend = await spent(market, hub)
    seller.node.listings.sell(offers_to_sell(offer(usd="3.6"), Choices(allowed=[friend.key]), 0))
    (await without_a_hub(market, "dearer")).sell(offer(usd="4"))
    await trio.sleep(1)
    agreement = (await friend.rent()).agreement
    assert (agreement.seller, agreement.hub) == (seller.key, None)


async def test_a_seller_with_a_hub_takes_ious_only_from_keys_that_it_allows(market, hub, seller, monkeypatch):
    friend, stranger = [await without_a_hub(market, name) for name in ("friend", "stranger")]
    seller.node.listings.sell(offers_to_sell(offer(usd="3.6"), Choices(allowed=[friend.key]), 0))
    await trio.sleep(1)
    assert (await refusal(stranger)).code == "no_match"
    assert (await stranger.node.shortlist.explain(Request())).removed == [("payment", 1)]
    monkeypatch.setattr(Shortlist, "_obstacle", lambda *_: None)
    assert "(unpayable)" in str(await refusal(stranger))
    assert (await friend.rent()).agreement.hub is None


async def test_a_buyer_with_a_hub_pays_a_seller_without_one_in_ious(market, hub, buyer):
    (await without_a_hub(market, "plain")).sell(offer("T4"))
    await trio.sleep(1)
    assert (await buyer.rent(gpu="T4")).agreement.hub is None


async def test_standing_comes_from_the_buyers_own_leases_and_from_the_hub(market, hub, seller, buyer):
    newcomer = await market.add("newcomer")
    await hub.fund(newcomer.key, "10")
    assert (await refusal(newcomer, min_reliability=Decimal("0.01"))).code == "no_match"
    for ender in (buyer, buyer, buyer, seller):
        lease = await buyer.rent()
        await trio.sleep(15)
        await ender.release(lease)
        await trio.sleep(15)
    await buyer.node.standings.refresh([seller.key])
    assert buyer.node.standings.of(seller.key) == ((3, 1), (3, 1), 1)
    assert (await refusal(newcomer, min_reliability=Decimal("0.76"))).code == "no_match"
    assert not (await newcomer.rent(min_reliability=Decimal("0.75"))).ended


async def test_a_block_works_both_ways_and_outlives_a_restart(market, seller, buyer):
    buyer.node.standings.set_blocked(seller.key, True)
    buyer.crash()
    await buyer.start()
    await trio.sleep(1)
    assert (await buyer.node.shortlist.explain(Request())).removed == [("block", 1)]
    assert (await refusal(buyer)).code == "no_match"
    buyer.node.standings.set_blocked(seller.key, False)
    seller.node.standings.set_blocked(buyer.key, True)
    assert "does not lease to this buyer" in str(await refusal(buyer))


async def test_the_ledgers_running_totals_are_the_sums_of_its_rows(market, hub, seller):
    buyer = await market.add()
    await hub.fund(buyer.key, "10")
    await buyer.release(await buyer.rent())
    await buyer.rent()
    await trio.sleep(35)
    buyer.crash()
    await trio.sleep(200)
    leases, totals = seller.leases(), seller.store.ledger.totals(Role.SELLER)
    sums = [sum(getattr(lease, name) for lease in leases) for name in ("billed_ms", "paid", "unpaid")]
    assert all(sums) and totals[:5] == (2, *sums, 0)
    assert totals.redeemed == sum(seller.store.covers.get(lease.id).receipt.total for lease in leases)
