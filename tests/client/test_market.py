"""The Python client and --url, against real daemons."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import anyio
import httpx
import pytest

from gpumarket import AsyncMarket, BadInput, CannotDo, Market
from sim.market import offer
from tests.support.daemons import wait_for
from tests.support.forked import run_forked
from tests.support.link import Link

EXAMPLES = Path(__file__).parents[2] / "examples"


def is_an_answer(data):
    return data.startswith(b"HTTP/1.1 200")


@pytest.fixture(scope="module")
def seller(shared_daemon):
    seller = shared_daemon("seller").up()
    seller.sell(offer("H100", "2", 64))
    return seller


@pytest.fixture(scope="module")
def buyer(shared_daemon, seller):
    buyer = shared_daemon("buyer").up(peer=seller)
    wait_for(lambda: buyer.client.search({}))
    return buyer


@pytest.fixture
def link(buyer):
    with closing(Link(buyer)) as link:
        yield link


@pytest.fixture
def market(link):
    with Market(link.url, link.token) as market:
        yield market


@pytest.fixture
def rented(buyer):
    """The state and reason of each lease since the test began."""
    before = len(buyer.client.leases())
    return lambda: [(lease["state"], lease["reason"]) for lease in buyer.client.leases()[before:]]


def python(link, *args):
    env = {**os.environ, "GPUMARKET_URL": link.url, "GPUMARKET_TOKEN": link.token}
    return subprocess.Popen([sys.executable, *args], env=env, stdout=subprocess.PIPE, text=True)


def test_search_and_prices_give_exact_money(market):
    (match,) = market.search(gpu="H100", count=3, max_price="6")
    assert (match.count, match.usd_per_hour, match.json["usd_per_hour"]) == (3, Decimal(6), "6.000000")
    assert market.search(gpu="H100", count=3, max_price="5.999999") == []
    assert [price.low_usd for price in market.prices("H100", history="1h")] == [Decimal(2)]


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_lease_is_released_on_the_way_out(market, rented, error):
    with pytest.raises(error), market.rent(gpu="H100", count=2, max_price="4") as lease:
        assert [each.id for each in market.leases(live=True)] == [lease.id]
        raise error
    assert rented() == [("ended", "released")]


def test_lost_answers_make_one_lease_and_still_release_it(link, market, rented):
    lost = link.once("down", is_an_answer)
    with market.rent(gpu="H100"):
        assert lost.is_set()
        lost = link.once("up", lambda data: data.startswith(b"DELETE"))
    assert lost.is_set()
    assert rented() == [("ended", "released")]


def test_a_node_that_goes_away_after_an_order_is_not_said_to_have_missed_it():
    losses = [httpx.ReadError("reset")]

    def answer(_):
        raise losses.pop() if losses else httpx.ConnectError("refused")

    with (
        Market("http://node", "t", patience="20ms", transport=httpx.MockTransport(answer)) as market,
        pytest.raises(CannotDo, match=r"may have taken the order.*key=") as caught,
    ):
        market.rent(gpu="H100")
    assert caught.value.code == "no_answer"


def test_a_job_may_be_given_its_lease_as_itself(market):
    with market.rent(gpu="H100") as lease, pytest.raises(CannotDo) as caught:
        market.run(lease=lease, image="python")
    assert caught.value.code == "no_jobs"


def test_an_agent_killed_before_the_answer_repeats_its_call_and_has_one_lease(link, market, rented):
    agent = "from gpumarket import Market; print(Market().rent(gpu='H100', key='step-17').id)"
    held_back = link.once("down", is_an_answer, hang=True)
    with python(link, "-c", agent) as first:
        assert held_back.wait(60)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    with python(link, "-c", agent) as second:
        lease_id = second.stdout.read().strip()
    assert rented() == [("running", None)]
    assert market.release(lease_id).state == "ended"
    with pytest.raises(BadInput, match="another request"):
        market.rent(gpu="H100", count=2, key="step-17")


def test_ctrl_c_before_the_answer_leaves_no_lease_running(link, rented):
    agent = """import signal, gpumarket
signal.signal(signal.SIGINT, signal.default_int_handler)
try: gpumarket.Market().rent(gpu='H100')
except KeyboardInterrupt: print('interrupted')"""
    held_back = link.once("down", is_an_answer, hang=True)
    with python(link, "-c", agent) as process:
        assert held_back.wait(60)
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == "interrupted\n"
    assert rented() == [("ended", "released")]


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
@pytest.mark.parametrize("moment", ["asking", "holding"])
def test_a_cancelled_task_leaves_no_lease_running(link, rented, loop, moment):
    async def hold(market):
        async with market.rent(gpu="H100"):
            tasks.cancel_scope.cancel()
            await anyio.sleep_forever()

    async def main():
        nonlocal tasks
        async with AsyncMarket(link.url, link.token) as market, anyio.create_task_group() as tasks:
            tasks.start_soon(hold, market)
            if held_back:
                await anyio.to_thread.run_sync(held_back.wait, 60)
                tasks.cancel_scope.cancel()

    tasks, held_back = None, moment == "asking" and link.once("down", is_an_answer, hang=True)
    anyio.run(main, backend=loop)
    assert rented() == [("ended", "released")]


@pytest.mark.parametrize(("way", "start"), [("down", b"HTTP/1.1 200"), ("up", b"DELETE")])
def test_asyncios_own_cancel_stops_no_release(link, rented, way, start):
    async def hold():
        async with AsyncMarket(link.url, link.token) as market, market.rent(gpu="H100"):
            pass

    async def main():
        task = asyncio.create_task(hold())
        await asyncio.to_thread(held_back.wait, 60)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    held_back = link.once(way, lambda data: data.startswith(start), hang=True)
    assert asyncio.run(main())
    assert rented() == [("ended", "released")]


def test_a_bid_waits_is_changed_and_ends_its_lease_on_the_way_out(market, rented):
    with market.bid(gpu="H100", max_price="1", budget="1") as bid:
        with pytest.raises(CannotDo, match="still open"):
            market.filled(bid, timeout="10ms")
        with pytest.raises(BadInput, match="max_price"):
            market.change_bid(bid, maxprice="2")
        assert market.change_bid(bid, max_price="2").json["order"]["budget"] == "1.000000"
        assert market.lease(market.filled(bid).leases[0]).state == "running"
        assert [each.id for each in market.bids(live=True)] == [bid.id]
    assert (market.get_bid(bid).state, rented()) == ("cancelled", [("ended", "released")])
    with pytest.raises(CannotDo) as caught:
        market.filled(market.bid(gpu="B200", expires_in="1ms"))
    assert caught.value.code == "expired"


def test_events_go_on_over_a_cut_and_none_is_missed(link, buyer, market):
    def until_ended(events):
        for event in events:
            yield event
            if event.json["state"] == "ended":
                return

    with market.events("lease") as events:
        link.cut()
        lease = buyer.client.rent({"gpu": ["H100"]})
        buyer.client.release(lease["id"])
        seen = list(until_ended(each for each in events if each.json["id"] == lease["id"]))

    async def again():
        async with (
            AsyncMarket(link.url, link.token) as other,
            other.events("lease", after=seen[0].id) as rest,
        ):
            return await anext(rest)

    assert "running" in [event.json["state"] for event in seen]
    assert anyio.run(again, backend="trio") == seen[1]
    with pytest.raises(BadInput, match='Did you mean "lease"'):
        market.events("leases")


def test_the_example_rents_and_releases(link, rented):
    with python(link, EXAMPLES / "rent_and_release.py") as example:
        assert example.stdout.read().startswith("2 x H100 at $4.00 an hour\nReleased, for $0.")
    assert (example.returncode, rented()) == (0, [("ended", "released")])


def test_the_example_waits_for_a_price(link, seller, market, rented):
    seller.sell({**offer("RTX 4090", "0.40"), "id": "gamer"})
    wait_for(lambda: market.search(gpu="4090"))
    with python(link, EXAMPLES / "wait_for_a_price.py", "4090", "0.25") as example:
        assert "costs $0.40" in example.stdout.readline()
        assert rented() == []
        seller.sell({**offer("RTX 4090", "0.22"), "id": "gamer"})
        assert example.stdout.read() == "Rented at $0.22 an hour\n"
    assert (example.returncode, rented()) == (0, [("ended", "released")])


@pytest.mark.parametrize(
    ("words", "code", "told"),
    [
        (["status"], 0, ""),
        (["--token", "wrong", "status"], 1, "does not know this token"),
        (["--url", "node:80", "status"], 2, "is not a node's URL"),
        (["--url", "http://127.0.0.1:1", "--home", "x", "status"], 2, "Give one of them"),
        (["down"], 2, "`down` works on a home on this machine"),
        (["up"], 2, "unset GPUMARKET_URL"),
        (["hub", "audit"], 2, "`hub audit` works on a home"),
    ],
)
def test_the_command_drives_a_node_elsewhere(link, buyer, tmp_path, words, code, told):
    env = {"GPUMARKET_URL": link.url, "GPUMARKET_TOKEN": link.token, "GPUMARKET_HOME": str(tmp_path)}
    done = run_forked(words, env, cwd=tmp_path)
    assert (done.returncode, told in done.stderr) == (code, True), done.stderr
    assert (buyer.status["key"] in done.stdout) == (code == 0)
    assert not list(tmp_path.iterdir())
