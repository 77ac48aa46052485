"""Batches in the simulator."""

import shutil
from pathlib import Path

import pytest
import trio

from gpumarket.api.views.pools import batch_json
from gpumarket.node.seller_jobs.job_server import JobServer
from gpumarket.records.errors import CannotDo
from sim.actors.pools import results_in
from tests.support.planting import wrap

AS_A_SERVER = {"port": 80, "env": {"LISTENS_AFTER_MS": "2000"}}
both_ways = pytest.mark.parametrize("how", [{}, AS_A_SERVER], ids=["commands", "server"])


def items(count, took_ms=1000):
    return [f"ok {took_ms} {n}" for n in range(count)]


async def outcome(market, buyer, pool, within_s=600):
    await market.until(lambda: buyer.pool(pool).finished, within_s)
    assert not buyer.node.buyer.live()
    return buyer.pool(pool).ending.reason, len(results_in(Path(pool.settings.outputs)))


@both_ways
@pytest.mark.parametrize("trouble", ["notice", "power", "freeze", "restart"])
async def test_a_lost_worker_costs_no_task_a_try(market, buyer, add_sellers, how, trouble):
    first, *_ = await add_sellers(3)
    pool = await buyer.map(items(30, 4000), workers=2, tries=1, **how)
    await trio.sleep(20)
    {
        "notice": lambda: first.node.preemption.set_paused(True),
        "power": first.reboot,
        "freeze": first.sleep,
        "restart": buyer.crash,
    }[trouble]()
    await buyer.start()
    assert await outcome(market, buyer, pool, within_s=65) == ("completed", 30)


async def test_a_long_task_goes_on_through_a_restart_of_the_buyer(market, buyer, add_sellers):
    await add_sellers(1)
    pool = await buyer.map(items(1, 100_000))
    await trio.sleep(90)
    buyer.crash()
    await buyer.start()
    assert await outcome(market, buyer, pool, within_s=15) == ("completed", 1)


@both_ways
async def test_a_straggler_is_run_twice_and_idle_workers_are_released(market, buyer, add_sellers, how):
    await add_sellers(4)
    pool = await buyer.map(["ok 100000 slow", *items(12)], workers=4, **how)
    await trio.sleep(25)
    assert sorted(worker.busy for worker in buyer.node.pools.live[pool.id].workers) == [1, 1]
    assert await outcome(market, buyer, pool, within_s=85) == ("completed", 13)
    assert buyer.pool(pool).tally.done == 13


async def test_its_budget_stops_it_and_the_next_batch_does_the_rest(market, buyer, add_sellers):
    await add_sellers(2)
    reason, done = await outcome(market, buyer, await buyer.map(items(100), workers=2, budget="0.04"))
    assert reason == "budget" and 30 < done < 70 and sum(lease.paid for lease in buyer.leases()) <= 40_000
    again = await buyer.map(items(100), workers=2)
    assert await outcome(market, buyer, again) == ("completed", 100) and again.tally.done_before == done


@both_ways
async def test_known_failures_do_not_stop_a_second_run_early(market, buyer, add_sellers, how):
    await add_sellers(1)
    mixed = [f"fail 100 {n}" for n in range(5)] + items(100)
    assert await outcome(market, buyer, await buyer.map(mixed, tries=1, **how)) == ("all_failed", 0)
    assert await outcome(market, buyer, await buyer.map(mixed, **how)) == ("tasks_failed", 100)


async def test_a_worker_at_which_tasks_fail_that_succeed_elsewhere_is_let_go(market, buyer, add_sellers):
    first, *_ = await add_sellers(3)
    pool = await buyer.map(items(60), workers=2, **AS_A_SERVER)
    await trio.sleep(8)
    (env,) = first.sandbox._servers.values()
    env["IS_SICK"] = "1"
    assert await outcome(market, buyer, pool) == ("completed", 60)
    assert any("fail there that succeed elsewhere" in text for _, text in buyer.pool(pool).events)


async def test_it_stops_paying_when_its_folder_cannot_be_written(market, buyer, add_sellers):
    await add_sellers(1)
    pool = await buyer.map(items(100))
    await trio.sleep(10)
    shutil.rmtree(pool.settings.outputs)
    Path(pool.settings.outputs).touch()
    await market.until(lambda: buyer.pool(pool).finished, within_s=5)
    assert (buyer.pool(pool).ending.reason, buyer.node.buyer.live()) == ("file", [])


async def test_its_estimates_are_near_the_truth(market, buyer, add_sellers):
    await add_sellers(2)
    pool = await buyer.map(items(200), workers=2)
    await trio.sleep(45)
    midway, began_s = batch_json(buyer.node, buyer.pool(pool)), trio.current_time()
    await outcome(market, buyer, pool)
    assert midway["left_ms"] / 1000 == pytest.approx(trio.current_time() - began_s, rel=0.1)
    assert float(midway["expected_usd"]) == pytest.approx(buyer.store.pools.paid(pool.id) / 1e6, rel=0.1)


@both_ways
@pytest.mark.parametrize(("slow", "limit"), [("fail 20000 x", None), ("ok 9999999 x", 30_000)])
async def test_a_straggler_that_fails_is_not_handed_back_and_forth(
    market, buyer, add_sellers, how, slow, limit
):
    await add_sellers(3)
    pool = await buyer.map([slow, *items(6)], workers=2, timeout_ms=limit, **how)
    assert await outcome(market, buyer, pool, within_s=150) == ("tasks_failed", 6)


@pytest.mark.parametrize("refusal", ["tunnel", "busy", "no_tasks", "sandbox"])
async def test_a_seller_that_never_does_the_work_gets_one_lease(
    market, buyer, add_sellers, monkeypatch, refusal
):
    async def serve(original, self, wire, fields, hosted):
        if hosted.lease.agreement.seller == bad.key and fields.raw["op"] == (
            "tunnel" if refusal == "tunnel" else "tasks"
        ):
            raise CannotDo(refusal, "no.")
        await original(self, wire, fields, hosted)

    bad, _ = await add_sellers(2, cards=8)
    bad.sandbox.fault = "it is broken." if refusal == "sandbox" else None
    wrap(monkeypatch, JobServer, "_serve", serve)
    assert await outcome(market, buyer, await buyer.map(items(10)), within_s=60) == ("completed", 10)
    assert sum(lease.agreement.seller == bad.key for lease in buyer.leases()) == 1


async def test_a_tokens_batch_ends_with_the_tokens_budget_or_room(market, buyer, add_sellers, monkeypatch):
    await add_sellers(1)
    buyer.add_token("poor", "0.03")
    buyer.add_token("rich")
    assert (await outcome(market, buyer, await buyer.map(items(100), "a", "poor"), within_s=60))[
        0
    ] == "budget"
    monkeypatch.setattr("gpumarket.node.pools.batch.MAX_TOKEN_BYTES", 20_000)
    assert await outcome(market, buyer, await buyer.map(items(100), "b", "rich")) == ("no_room", 3)
