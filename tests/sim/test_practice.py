"""The real command, with strategies that do not know that their market is simulated."""

import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Whenever a strategy gets to ask, a card is free.
STEADY = """
hub = { share = 1 }
agent_share = 0
sellers = [{ gpu = "RTX 4090", vram_gb = 24, cards = 4, jobs = true, usd_per_hour = [0.30, 0.50] }]
buyers = [{ request = {}, lease_minutes = 10 }]
"""

ASYNC_STRATEGY = """
import asyncio, time
from gpumarket import AsyncMarket, CannotDo

async def main():
    async with AsyncMarket() as market:
        job = await market.wait(await market.run(image="python:3.12", command=["sleep", "20"]))
        assert (job.state, job.billed_ms) == ("completed", 20_000), job
        began = time.time()
        try:
            await market.filled(await market.bid(max_price="0.001"), timeout="1m")
        except CannotDo as error:
            assert error.code == "timeout" and time.time() - began >= 60
        lease = await market.rent(gpu="4090")
        await asyncio.sleep(60)
        assert (await market.lease(lease)).billed_ms >= 40_000

asyncio.run(main())
"""


def practise(*arguments):
    command = [sys.executable, "-m", "sim", "practice", "--json", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def steady(tmp_path):
    (path := tmp_path / "steady.toml").write_text(STEADY)
    return "--scenario", path, "--peers", "3", "--minutes", "1440"


def test_the_example_holds_a_card_for_half_an_hour_of_the_markets_time(steady):
    report = practise(*steady, "--speed", "600", "--", sys.executable, "examples/trade_down.py")
    assert (report["ending"], report["left_running"]) == ("exit", 0)
    assert report["market_ms"] >= 30 * 60_000 - 1000
    assert report["first_lease_ms"] <= report["without_lease_ms"] < report["market_ms"]
    assert Decimal("0.27") <= Decimal(report["cards"]["RTX 4090"]["usd_per_gpu_hour"]) <= Decimal("0.50")


def test_an_async_strategy_runs_a_job_and_waits_by_the_markets_clock(steady):
    report = practise(*steady, "--speed", "200", "--", sys.executable, "-c", ASYNC_STRATEGY)
    assert (report["jobs"], report["leases"], report["left_running"]) == ({"completed": 1}, 2, 1)


def test_a_strategy_is_stopped_when_the_time_is_up():
    report = practise("--minutes", "0.1", "--", "sleep", "1000")
    assert (report["ending"], report["leases"], report["paid_usd"]) == ("time", 0, "0.000000")
