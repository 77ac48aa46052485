"""A hub that has lost its latest books. A card here costs a micro-dollar a millisecond."""

from contextlib import suppress

import pytest
import trio

from gpumarket.hub.audit import audit
from gpumarket.lease.hub.hold import Hold
from gpumarket.ports.hub import Call
from gpumarket.records.errors import CannotDo
from gpumarket.records.units import DAY_MS, HOUR_MS
from sim.fakes.chain import address_of
from sim.market import offer


@pytest.fixture
async def hub(market, request):
    return await market.add_hub(fee_bps=100, **getattr(request, "param", {}))


@pytest.fixture
async def seller(market, hub):
    return await market.add("seller", sells=offer(usd="3.6", cards=2))


@pytest.fixture
async def buyer(market, hub, seller):
    buyer = await market.add("buyer")
    await hub.fund(buyer.key, "20")
    return buyer


async def trade(buyer, times=1, for_s=1):
    for _ in range(times):
        lease = await buyer.rent()
        await trio.sleep(for_s)
        await buyer.release(lease)
    await trio.sleep(1)
    return lease


def books(hub, *machines):
    assert audit(hub.store.connection).problems == []
    return [sum(hub.balance(each.key)) for each in machines]


async def test_ended_leases_are_back_within_a_minute_and_are_paid_once(hub, seller, buyer):
    await trade(buyer)
    half_lost = await buyer.rent()
    await trio.sleep(15)
    backup = hub.back_up()
    await trio.sleep(15)
    await buyer.release(half_lost)
    await trade(buyer, 40)
    before = books(hub, seller, buyer)
    for _ in range(2):
        await hub.restore(backup)
        assert books(hub, seller, buyer) != before
        await trio.sleep(60)
        assert books(hub, seller, buyer) == before and hub.balance(buyer.key)[1] == 0
    await trio.sleep(600)
    assert books(hub, seller, buyer) == before and not seller.store.covers.due_counts()


@pytest.mark.parametrize("hub", [{"hold_ms": 240_000}], indirect=True)
async def test_a_running_lease_that_the_backup_lacks_goes_on(hub, seller, buyer):
    backup = hub.back_up()
    lease = await buyer.rent()
    await hub.restore(backup)  # Before its first voucher, so the seller has only the hold to show.
    await trio.sleep(2 * 240)
    assert not seller.lease(lease).ended
    paid = (await buyer.release(lease)).paid
    assert books(hub, seller, buyer) == [paid - paid // 100, 20_000_000 - paid]


@pytest.mark.parametrize("commit", range(5))
async def test_a_lease_is_settled_wherever_its_seller_crashed_before_the_restore(hub, seller, buyer, commit):
    backup = hub.back_up()
    seller.crash_at_commit("after", skip=commit)
    with suppress(CannotDo):
        await trade(buyer, for_s=20)
    await hub.restore(backup)
    await seller.start()
    await trio.sleep(600)
    assert (seller.lives, seller.store.covers.due_counts(), seller.node.redeemer.last_error) == (2, {}, None)
    assert hub.balance(buyer.key)[1] == 0


async def test_a_seller_that_was_offline_catches_up_once_its_buyer_has_been_credited_again(
    market, hub, seller
):
    backup, buyer = hub.back_up(), await market.add("buyer")
    await hub.fund(buyer.key, "20")
    lease = await trade(buyer, for_s=30)
    earned, receipt = books(hub, seller), seller.store.covers.get(lease.id).receipt
    seller.crash()
    await hub.restore(backup, grants_again=False)
    await trio.sleep(3600)
    await seller.start()
    await trio.sleep(60)
    assert books(hub, seller) == [0] and "too little left" in seller.node.redeemer.last_error
    assert seller.store.covers.get(lease.id).receipt == receipt
    await hub.fund(buyer.key, "20")
    await trio.sleep(60)
    assert books(hub, seller) == earned


async def test_a_lease_that_the_hub_never_took_cannot_be_brought_back(hub, seller, buyer):
    backup = hub.back_up()
    lease = seller.lease(await trade(buyer))
    seller.crash()
    await hub.restore(backup)
    claim = {"voucher": lease.voucher.record.to_json(), "end": lease.seller_end.record.to_json()}
    never_opened = hub.hub.answer(Call.REDEEM, claim)["hold"]
    forged = {**never_opened, "seq": 3}
    assert Hold.verified(never_opened, lease.agreement).seq == 0
    for hold, code in ((None, "bad_input"), (never_opened, "bad_input"), (forged, "forged")):
        earlier = {"lease": lease.agreement.record.to_json(), "hold": hold}
        assert hub.hub.answer(Call.REDEEM, {**claim, "earlier": earlier})["code"] == code
    assert books(hub, seller) == [0]


@pytest.mark.parametrize("hub", [{"usdc": True}], indirect=True)
async def test_rent_that_was_paid_out_since_the_backup_is_not_paid_out_again(market, hub, seller, buyer):
    backup = hub.back_up()
    await trade(buyer, for_s=100)
    await seller.node.wallet.register(address_of(seller.key))
    await seller.node.wallet.withdraw(None)
    await market.until(lambda: not hub.is_busy)
    before, in_vault = books(hub, seller, buyer), hub.chain.held()
    await trio.sleep(3600)
    await hub.restore(backup)
    await trio.sleep(2)
    assert "the vault holds" in hub.hub.books.frozen
    await market.until(lambda: not hub.hub.books.frozen, 120)
    assert (books(hub, seller, buyer), hub.chain.held()) == (before, in_vault) and before[0] == 0
    hub.seen.flow(seller.key, in_vault - 20_000_000)  # The observer forgot it too, with the backup.


@pytest.fixture
async def earner(market, hub, seller, buyer):
    """A seller that has earned a little at a USDC hub, and may withdraw it."""
    await trade(buyer, for_s=100)
    await seller.node.wallet.register(address_of(seller.key))
    return seller


def hold_back_payouts(hub):
    """They leave the hub, and are mined when the test says."""
    sent = []
    hub.chain.on_send = lambda transfer: sent.append(transfer) and False
    return sent


@pytest.mark.parametrize("hub", [{"usdc": True}], indirect=True)
@pytest.mark.parametrize("lost", [None, "another payout"])
async def test_a_payout_that_is_confirmed_after_the_restore_is_booked(market, hub, earner, lost):
    backup = hub.back_up()
    if lost:
        await earner.node.wallet.withdraw(20_000)
        await market.until(lambda: not hub.is_busy, 120)
    sent = hold_back_payouts(hub)
    await earner.node.wallet.withdraw(None)
    await market.until(lambda: sent)
    await hub.restore(backup)
    await trio.sleep(300)
    hub.chain.mine(sent[0])
    await trio.sleep(200)
    assert (books(hub, earner), hub.hub.books.frozen) == ([0], None)
    hub.seen.flow(earner.key, -20_000 * bool(lost))


@pytest.mark.parametrize("hub", [{"usdc": True}], indirect=True)
async def test_a_payout_that_was_never_mined_is_returned_once_it_cannot_be(market, hub, earner):
    backup, (earned,) = hub.back_up(), books(hub, earner)
    await earner.node.wallet.withdraw(20_000)
    await market.until(lambda: not hub.is_busy, 120)
    hold_back_payouts(hub)
    await earner.node.wallet.withdraw(None)
    await hub.restore(backup)
    await trio.sleep(3500)
    assert (books(hub, earner), hub.hub.books.frozen) == ([0], None)
    await trio.sleep(200)
    assert books(hub, earner) == [earned - 20_000]
    hub.seen.flow(earner.key, -20_000)


@pytest.mark.parametrize("hub", [{"usdc": True}], indirect=True)
async def test_a_new_withdrawal_cannot_take_what_a_lost_one_took(market, hub, earner):
    backup, (earned,) = hub.back_up(), books(hub, earner)
    await earner.node.wallet.withdraw(None)
    await market.until(lambda: not hub.is_busy, 120)
    await hub.restore(backup)
    await hub.hub.treasury.looked.wait()
    with pytest.raises(CannotDo, match="more than the 0"):
        await earner.node.wallet.withdraw(earned)
    await market.until(lambda: not hub.hub.books.frozen, 120)
    hub.seen.flow(earner.key, -earned)


@pytest.mark.parametrize("hub", [{"usdc": True}], indirect=True)
async def test_a_withdrawal_is_recalled_with_the_amount_that_the_hub_took(market, hub, earner):
    backup, (earned,) = hub.back_up(), books(hub, earner)
    with market.partition([earner], [hub]), pytest.raises(CannotDo):
        await earner.node.wallet.withdraw(20_000, "k")
    await earner.node.wallet.withdraw(30_000, "k")
    await market.until(lambda: not hub.is_busy, 120)
    await hub.restore(backup)
    await trio.sleep(120)
    assert (books(hub, earner), hub.hub.books.frozen) == ([earned - 30_000], None)
    hub.seen.flow(earner.key, -30_000)


async def test_a_hold_from_when_the_hubs_clock_was_a_month_ahead_lapses_in_the_usual_time(hub, seller, buyer):
    await buyer.rent()
    hub.set_clock_error(30 * DAY_MS)
    await trio.sleep(30)
    seller.crash()
    await trio.sleep(5)
    hub.set_clock_error(0)
    await trio.sleep(1.7 * HOUR_MS / 1000)
    assert hub.balance(buyer.key)[1] > 0
    await trio.sleep(0.1 * HOUR_MS / 1000)
    assert hub.balance(buyer.key)[1] == 0
