"""Leases between real nodes, on a virtual clock."""

import sqlite3

import pytest
import trio

from gpumarket.lease.agreement import Limits
from gpumarket.market.search.request import Request
from gpumarket.records.errors import BadInput, CannotDo
from sim.market import offer


def outcome(machine, lease):
    lease = machine.lease(lease)
    return lease.reason, lease.billed_ms, lease.paid


async def agreed(market, buyer, seller, lease):
    await market.until(lambda: buyer.lease(lease).settled)
    assert outcome(buyer, lease) == outcome(seller, lease)
    return outcome(buyer, lease)


async def test_a_lease_is_paid_as_it_goes_and_frees_its_card_when_released(market, seller, buyer):
    lease = await buyer.rent(gpu="4090")
    assert (lease.state, lease.agreement.record.signers()) == ("running", [buyer.key, seller.key])
    await trio.sleep(35)
    assert seller.lease(lease).paid == pytest.approx(30_000, abs=200)
    assert not buyer.search()
    assert (await buyer.release(lease)).settled
    reason, billed_ms, paid = await agreed(market, buyer, seller, lease)
    assert (reason, paid, seller.lease(lease).unpaid) == ("released", billed_ms, 0)
    assert billed_ms == pytest.approx(35_000, abs=200)
    assert (await buyer.rent()).id != lease.id


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"term_ms": 25_000}, ("term", 25_000, 25_000)),
        ({"term_ms": 1}, ("term", 1, 1)),
        ({"budget": "0.0333"}, ("budget", 33_300, 33_300)),
        ({"term_ms": 5000, "budget": "1"}, ("term", 5000, 5000)),
        ({"term_ms": 500_000, "budget": "0.001"}, ("budget", 1000, 1000)),
    ],
)
async def test_a_lease_ends_exactly_at_its_term_or_budget(market, seller, buyer, limits, expected):
    assert await agreed(market, buyer, seller, await buyer.rent(**limits)) == expected


@pytest.mark.parametrize("one_way", [False, True])
async def test_three_outages_of_fifty_seconds_neither_end_a_lease_nor_change_its_bill(
    market, seller, buyer, one_way
):
    calm_seller = await market.add(sells=offer("A10", "3.6"))
    troubled, calm = await buyer.rent(gpu="4090"), await buyer.rent(gpu="A10")
    for _ in range(3):
        await trio.sleep(137)
        with market.partition([seller], [buyer], one_way):
            await trio.sleep(50)
    await trio.sleep(30)
    assert seller.lease(troubled).state == "running"
    await buyer.release(troubled)
    await buyer.release(calm)
    _, billed_ms, _ = await agreed(market, buyer, seller, troubled)
    assert billed_ms == pytest.approx(calm_seller.lease(calm).billed_ms, abs=150)  # Their messages' delays.
    assert billed_ms > 591_000


async def test_a_seller_serves_one_credit_window_unpaid_and_a_late_voucher_still_settles(
    market, seller, buyer
):
    lease = await buyer.rent()
    await trio.sleep(15)
    buyer.crash()
    ended = await market.until(lambda: seller.lease(lease).ended and seller.lease(lease))
    assert (ended.reason, ended.served_ms - ended.billed_ms) == ("unpaid", 120_000)
    assert await market.until(seller.search, within_s=1)
    await trio.sleep(600)
    await buyer.start()
    assert await agreed(market, buyer, seller, lease) == ("unpaid", ended.served_ms, ended.served_ms)


@pytest.mark.parametrize(("away", "back"), [("crash", "start"), ("sleep", "wake")])
async def test_time_in_which_the_seller_could_not_serve_is_not_billed(market, seller, buyer, away, back):
    lease = await buyer.rent()
    await trio.sleep(20)
    getattr(seller, away)()
    await trio.sleep(100)
    await seller.start() if back == "start" else seller.wake()
    await trio.sleep(20)
    await buyer.release(lease)
    reason, billed_ms, _ = await agreed(market, buyer, seller, lease)
    assert reason == "released" and 38_900 < billed_ms < 40_200


async def test_a_seller_that_returns_too_late_bills_nothing_more(market, seller, buyer):
    lease = await buyer.rent()
    await trio.sleep(25)
    seller.crash()
    await trio.sleep(900)
    assert buyer.lease(lease).reason == "lost"
    await seller.start()
    reason, billed_ms, _ = await agreed(market, buyer, seller, lease)
    assert reason == "lost" and 23_900 < billed_ms < 25_100


async def test_a_buyer_that_slept_pays_for_that_time(market, seller, buyer):
    lease = await buyer.rent(term_ms=200_000)
    buyer.sleep()
    await trio.sleep(90)
    buyer.wake()
    assert await agreed(market, buyer, seller, lease) == ("term", 200_000, 200_000)


async def test_a_release_during_an_outage_pays_for_nothing_after_it(market, seller, buyer):
    lease = await buyer.rent()
    with market.partition([buyer], [seller]):
        await trio.sleep(30)
        assert (await buyer.release(lease)).ended
        await trio.sleep(60)
    reason, billed_ms, _ = await agreed(market, buyer, seller, lease)
    assert (reason, billed_ms) == ("released", pytest.approx(30_000, abs=200))


async def test_a_seller_can_take_its_card_back(market, seller, buyer):
    lease = await buyer.rent()
    await trio.sleep(14)
    await seller.release(lease)
    reason, billed_ms, _ = await agreed(market, buyer, seller, lease)
    assert (reason, billed_ms) == ("reclaimed", pytest.approx(14_000, abs=200))


async def test_one_offer_of_eight_cards_serves_several_buyers(market):
    rig = await market.add(sells={**offer("H100", "2", cards=8), "compute": {"vcpu": 64}})
    buyers = [await market.add() for _ in range(4)]
    leases = [await buyer.rent(count=count) for buyer, count in zip(buyers, (2, 4, 2), strict=False)]
    assert [lease.agreement.rate for lease in leases] == [4_000_000, 8_000_000, 4_000_000]
    with pytest.raises(CannotDo):
        await buyers[3].rent()
    await buyers[1].release(leases[1])
    await market.until(buyers[3].search)
    leases[1] = await buyers[3].rent(count=3)
    assert [rig.store.leases.cards_of(lease.id) for lease in leases] == [[0, 1], [2, 3, 4], [6, 7]]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda seller: seller.unsell(),
        lambda seller: seller.sell(offer(usd="9")),
        lambda seller: seller.sell({**offer("GTX 750", usd="3.6"), "name": "RTX 4090"}),
        lambda seller: seller.crash(),
        lambda seller: seller.sleep(),
        lambda seller: seller.set_disk_full(True),
        lambda seller: seller.set_clock_error(600_000),
    ],
    ids=["withdrawn", "dearer", "another card", "dead", "asleep", "full disk", "wrong clock"],
)
async def test_a_buyer_with_a_stale_book_falls_through_to_the_next_ask(market, seller, spoil):
    buyer = await market.add(peers=[dearer := await market.add(sells=offer(usd="4"))])
    with market.partition([seller], [dearer]):
        spoil(seller)
        assert buyer.search()[0].ask.seller == seller.key
        assert (await buyer.rent(gpu="4090")).agreement.seller == dearer.key
    assert not [lease for lease in seller.leases() if lease.started_ms]


async def test_a_refusal_carries_the_new_price_which_may_still_be_the_best(market, seller):
    buyer = await market.add(peers=[dearer := await market.add(sells=offer(usd="4"))])
    with market.partition([seller], [dearer]):
        seller.sell(offer(usd="3.7"))
        assert (await buyer.rent()).agreement.rate == 3_700_000
    assert len(buyer.leases()) == 1


async def test_the_price_holds_whatever_becomes_of_the_offer(market, seller, buyer):
    lease = await buyer.rent(term_ms=400_000)
    seller.sell(offer(usd="99"))
    seller.unsell()
    await trio.sleep(300)
    seller.sell(offer(usd="1"))
    assert not seller.search()  # The card is still leased.
    assert await agreed(market, buyer, seller, lease) == ("term", 400_000, 400_000)


async def test_equal_prices_are_tried_in_random_order(market, buyer):
    sellers = {(await market.add(sells=offer(usd="1"))).key for _ in range(3)}
    chosen = {(await buyer.release(await buyer.rent())).agreement.seller for _ in range(30)}
    assert chosen == sellers


async def test_a_lost_answer_makes_one_lease(market, seller, buyer, nursery):
    async def lose_answers():
        with market.partition([seller], [buyer], one_way=True):
            await trio.sleep(3)

    nursery.start_soon(lose_answers)
    lease = await buyer.rent()
    assert [each.id for each in seller.leases()] == [each.id for each in buyer.leases()] == [lease.id]


async def test_a_reservation_that_is_not_started_lapses_and_costs_nothing(market, seller, buyer):
    with market.partition([seller], [buyer], one_way=True), pytest.raises(CannotDo, match="did not answer"):
        await buyer.rent()
    (lease,) = seller.leases()
    assert lease.state == "reserved"
    await trio.sleep(3)
    assert outcome(seller, lease) == outcome(buyer, lease) == ("lost", 0, 0)
    assert buyer.search()


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("commit", [0, 1, 2])
async def test_a_rent_repeated_under_its_key_after_a_crash_makes_one_lease(
    market, seller, buyer, moment, commit
):
    await market.add(sells=offer(usd="4"))
    buyer.crash_at_commit(moment, skip=commit)
    with pytest.raises(CannotDo):
        await buyer.rent(key="k")
    await buyer.start()
    await market.until(buyer.search)
    lease = await buyer.rent(key="k")
    await buyer.release(lease)
    assert (await buyer.rent(key="k")).id == lease.id
    await trio.sleep(20)
    assert sum(each.started_ms is not None for machine in market.machines for each in machine.leases()) == 2


async def test_a_key_belongs_to_one_request(buyer):
    await buyer.rent(key="k", gpu="4090")
    with pytest.raises(BadInput, match="another request"):
        await buyer.rent(key="k", gpu="4090", budget="1")


async def test_a_node_does_not_rent_from_itself(seller):
    with pytest.raises(CannotDo, match="from itself"):
        await seller.rent()


async def test_a_lease_that_its_caller_can_never_find_is_not_started_after_a_crash(market, seller, buyer):
    buyer.crash_at_commit("after", skip=1)
    with pytest.raises(CannotDo):
        await buyer.call(lambda: buyer.node.buyer.rent(Request(), Limits()))
    await buyer.start()
    assert await agreed(market, buyer, seller, buyer.leases()[0]) == ("lost", 0, 0)


async def test_a_seller_cannot_hold_a_buyer_for_its_whole_credit_window(market, seller, buyer):
    silent = await market.add(sells=offer(usd="1"), credit_window_ms=86_400_000)
    silent.crash_at_commit("before", skip=3)  # After holding, granting and announcing, and before running.
    with trio.fail_after(130):
        assert (await buyer.rent()).agreement.seller == seller.key
    assert buyer.leases()[0].granted


async def test_a_disk_that_fills_while_starting_fails_the_rent_and_costs_nothing(market, seller, buyer):
    def fill_once_starting(moment):
        if moment == "after" and buyer.leases()[0].granted:
            buyer.store.at_commit = lambda _: None
            buyer.set_disk_full(True)

    buyer.store.at_commit = fill_once_starting
    with trio.fail_after(130), pytest.raises(CannotDo, match="disk full"):
        await buyer.rent()
    buyer.set_disk_full(False)
    assert (await agreed(market, buyer, seller, buyer.leases()[0]))[1:] == (0, 0)


async def test_an_end_that_a_full_disk_kept_from_being_saved_is_not_announced(market, seller, buyer):
    def fill_once_proposed(moment):
        if moment == "after" and buyer.leases():
            buyer.store.at_commit = lambda _: None
            buyer.set_disk_full(True)

    buyer.store.at_commit = fill_once_proposed
    seller.sleep()
    with pytest.raises(CannotDo):
        await buyer.rent(leave_after_ms=200)
    seller.wake()
    await trio.sleep(5)
    assert seller.leases()[0].state == "reserved"
    buyer.set_disk_full(False)
    await market.until(lambda: buyer.leases()[0].ended and seller.leases()[0].ended)


async def test_a_buyer_restored_from_a_backup_goes_on_paying(market, seller, buyer):
    lease = await buyer.rent(term_ms=900_000)
    await trio.sleep(1)
    buyer.store.connection.backup(backup := sqlite3.connect(":memory:"))
    await trio.sleep(600)
    buyer.reboot()
    backup.backup(buyer.store.connection)
    await buyer.start()
    assert await agreed(market, buyer, seller, lease) == ("term", 900_000, 900_000)


async def test_one_seller_with_many_stale_asks_does_not_use_up_every_attempt(market, seller, buyer):
    farm = await market.add(sells=[{**offer(usd="1"), "id": str(n)} for n in range(40)])
    with market.partition([farm], [seller]):
        farm.unsell()
        assert (await buyer.rent()).agreement.seller == seller.key


async def test_a_lease_whose_seller_is_gone_has_no_task_and_is_settled_when_it_is_back(market, seller, buyer):
    lease = await buyer.rent()
    await trio.sleep(25)
    seller.crash()
    await trio.sleep(900)
    await market.until(lambda: buyer.node.buyer.payer(lease.id) is None, 20)
    assert buyer.lease(lease).ended and not buyer.lease(lease).settled
    await seller.start()
    await market.until(lambda: buyer.lease(lease).settled, 120)
    assert buyer.lease(lease).paid == seller.lease(lease).paid > 0


async def test_a_new_lease_does_not_rewrite_the_others(market):
    seller, buyer = await market.add(sells=offer(cards=6)), await market.add()
    await market.until(lambda: buyer.search())
    first = await buyer.rent()
    await market.until(lambda: seller.lease(first).served_ms >= 1000)
    stamps, began = set(), trio.current_time()
    for _ in range(5):
        await buyer.rent()
        stamps.add(seller.lease(first).updated_ms)
    assert len(stamps) <= 2 + int(trio.current_time() - began) < 5


@pytest.mark.parametrize("leave_after_ms", range(0, 120, 10))
async def test_a_caller_that_leaves_at_any_moment_has_its_lease_or_pays_nothing(
    market, seller, buyer, leave_after_ms
):
    try:
        await buyer.rent(key="k", leave_after_ms=leave_after_ms)
        assert [lease.state for lease in buyer.leases()] == ["running"]
    except CannotDo:
        await trio.sleep(20)
        assert not [lease for lease in (*buyer.leases(), *seller.leases()) if lease.paid or not lease.ended]
        assert (await buyer.rent(key="k")).state == "running"
