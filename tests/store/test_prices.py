import trio

from gpumarket.market.prices import CardPrices
from gpumarket.records.units import HOUR_MS
from gpumarket.store import prices
from gpumarket.store.store import Store
from sim.market import offer


def test_history_stays_within_its_bound_and_a_wrong_clock_erases_little(monkeypatch):
    monkeypatch.setattr(prices, "PERIODS_KEPT", {300_000: 12, HOUR_MS: 5})
    monkeypatch.setattr(prices, "MAX_CARDS", 2)
    store, times = Store(None), range(0, 10 * HOUR_MS, 300_000)
    with store.atomic():
        for now_ms in [*times, 10**13]:
            store.prices.add(
                now_ms, [CardPrices(f"{n} {now_ms % 7}" if n else "A", 1, 1, 1, now_ms, 1) for n in range(5)]
            )
    assert len(store.rows("SELECT * FROM prices")) == (12 + 5) * 2
    assert [at_ms for at_ms, _ in store.prices.history(times[-1], 600_000)["A"]] == list(times[-3:])
    assert [row.median for _, row in store.prices.history(times[-1], 99 * HOUR_MS)["A"]] == list(
        times[11::12][-4:]
    )


async def test_a_node_records_its_book_and_keeps_that_across_a_restart(market):
    node = await market.add(sells=offer(usd="1"))
    await trio.sleep(200)
    node.sell(offer(usd="2"))
    node.crash()
    await trio.sleep(200)
    await node.start()
    await trio.sleep(20)
    (history,) = node.store.prices.history(node.clock.now_ms(), HOUR_MS).values()
    assert [row.median for _, row in history] == [1_000_000, 2_000_000]
