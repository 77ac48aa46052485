import pytest
import trio
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

from gpumarket.records.errors import CannotDo, TryLater
from gpumarket.records.jsontext import dump_json
from gpumarket.records.record import Record
from gpumarket.settlement import Hook, Veto
from sim.market import offer


def kinds(machine):
    return [event["type"].split(".")[-2] for event in machine.hook.events]


async def with_hook(market, hook, cards=1):
    seller = market.machine()
    seller.hooks["custom"] = hook
    await seller.start()
    seller.sell(offer(cards=cards))
    return seller, await market.add()


@pytest.mark.parametrize("limits", [{}, {"term_ms": 25_000}])
async def test_both_sides_hear_each_event_in_order_and_the_last_has_the_bill(seller, buyer, limits):
    lease = await buyer.rent(**limits)
    await trio.sleep(27)
    lease = await buyer.release(lease)
    await trio.sleep(1)
    for machine in (seller, buyer):
        assert kinds(machine) == ["granted", "started", "paid", "paid", "paid", "ended"]
        last = JSONFormat().read(CloudEvent, dump_json(machine.hook.events[-1]))
        assert last.get_type() == "com.logicsrc.openswarm.gpumarket.lease.ended.v1"
        assert last.get_subject() == Record.read(last.get_data()["record"]).id == lease.id
        assert last.get_data()["voucher"] == lease.voucher.record.to_json()
    assert len({event["id"] for machine in (seller, buyer) for event in machine.hook.events}) == 12


async def test_a_hook_that_fails_at_first_gets_every_event_in_order_across_a_restart(market, seller, buyer):
    seller.hook.failure_rate = 1
    lease = await buyer.rent(term_ms=95_000)
    await trio.sleep(200)
    seller.crash()
    seller.hook.failure_rate = 0
    await seller.start()
    await trio.sleep(1)
    assert kinds(seller) == ["granted", "started", "paid", "ended"]
    assert seller.hook.events[2]["data"]["voucher"]["ms"] == seller.lease(lease).billed_ms == 95_000
    assert seller.store.outbox.counts() == {}


async def test_a_lease_whose_event_fails_or_hangs_holds_up_no_other(market):
    class Picky(Hook):
        first, taken = None, ()

        def retry_after_s(self, failures):
            return [float("nan"), None][failures]  # Nor does a pause that makes no sense.

        async def handle(self, event):
            self.first = self.first or event.subject
            if event.subject == self.first:
                await trio.sleep_forever()
            self.taken += (event.subject,)

    seller, buyer = await with_hook(market, hook := Picky(), cards=2)
    await buyer.rent(term_ms=1000)
    second = await buyer.rent(term_ms=1000)
    await trio.sleep(200)
    assert hook.taken == (second.id,) * 4
    assert kinds(seller).count("ended") == 2


@pytest.mark.parametrize(
    ("trouble", "told"),
    [(Veto("members only"), "members only"), (KeyError("secret"), "failed"), (None, "in time")],
)
async def test_a_hook_can_veto_a_lease_before_the_seller_signs(market, trouble, told):
    class Strict(Hook):
        async def authorise(self, lease_id, record):
            assert len(record["sigs"]) == 1
            if trouble:
                raise trouble
            await trio.sleep_forever()

        async def handle(self, event):
            pass

    seller, buyer = await with_hook(market, Strict())
    with pytest.raises(CannotDo, match=f"vetoed.*{told}"):
        await buyer.rent()
    await trio.sleep(1)
    assert buyer.search() and not buyer.leases() and not seller.hook.events


async def test_a_pause_that_a_hook_asks_for_holds_for_every_lease(market, seller):
    tried = []

    class Busy(Hook):
        async def handle(self, event):
            tried.append(trio.current_time())
            if len(tried) == 1:
                raise TryLater("hook_failed", "later", 300)

    buyer = market.machine("buyer")
    buyer.hooks["busy"] = Busy()
    await buyer.start()
    await trio.sleep(1)
    for _ in range(2):
        await buyer.release(await buyer.rent())
    await market.until(lambda: not buyer.store.outbox.counts())
    assert 300 <= tried[1] - tried[0] < 301
