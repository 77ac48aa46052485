"""A node under WSL2, in the simulator: its companion on Windows, and cards that go only together."""

from random import Random

import httpx
import pytest
import trio

from gpumarket.api.app import build_app
from gpumarket.api.routes.companion import CompanionRoutes
from gpumarket.market.search.request import Request
from gpumarket.node.owner.pricer import PriceOrder
from gpumarket.node.owner.sell_plan import SellOrder
from gpumarket.records.errors import BadInput
from gpumarket.records.jsontext import dump_json, load_json
from sim.actors.members import Club
from sim.actors.windows import Windows
from sim.market import offer
from sim.practice.api import FixedLinks


@pytest.fixture
async def buyer(market):
    return await market.add("buyer")


@pytest.fixture
async def gamer(market, buyer):
    gamer = await market.add("gamer")
    gamer.rig.install()
    await gamer.sell_cards([buyer.key], price="3.6", quiet_ms=20_000, playing=["elden*"])
    return gamer


@pytest.fixture
async def windows(market, gamer, buyer):
    windows = Windows(gamer, Random(0))
    await trio.sleep(5)
    return windows


def details(gamer):
    return [card.hindrance and card.hindrance.detail for card in gamer.node.preemption.cards()]


async def test_a_game_on_windows_ends_a_job_and_a_spike_does_not(market, buyer, gamer, windows):
    buyer.run_job(10**7)
    await trio.sleep(300)
    (lease,) = gamer.leases()
    assert not lease.ended
    with windows.spell("windows game"):
        await trio.sleep(15)
        assert (buyer.lease(lease).why, details(gamer), buyer.search()) == ("owner", ["game is using it"], [])
    await trio.sleep(15)
    assert not buyer.search()
    await market.until(buyer.search, 10)


async def test_silence_stops_selling_and_then_takes_the_card_back(market, buyer, gamer, windows):
    lease = await buyer.rent()
    with windows.spell("no companion"):
        await trio.sleep(7)
        assert "companion remove" in details(gamer)[0] and not gamer.lease(lease).ended
        await trio.sleep(20)
        assert (buyer.lease(lease).why, buyer.search()) == ("silent", [])
    await market.until(buyer.search, 5)


async def test_a_restart_sells_nothing_before_the_companion_is_heard(market, buyer, gamer, windows):
    with windows.spell("no companion"):
        await gamer.stop()
        await gamer.start()
        for _ in range(100):
            assert gamer.node.listings.free("rtx-4090").cards == 0
            await trio.sleep(0.25)
        gamer.node.preemption.set_companion(None)
        await market.until(buyer.search, 3)
        await gamer.stop()
        await gamer.start()
        await trio.sleep(30)
        assert buyer.search()


async def test_a_restart_or_a_stall_of_the_node_itself_ends_no_lease(buyer, gamer, windows):
    lease = await buyer.rent()
    gamer.crash()
    await trio.sleep(20)
    await gamer.start()
    await trio.sleep(20)
    gamer.sleep()
    await trio.sleep(30)
    with windows.spell("no companion"):  # The node looks before the first report is in.
        gamer.wake()
        await trio.sleep(2)
    await trio.sleep(30)
    assert not gamer.lease(lease).ended and details(gamer) == [None]


@pytest.mark.parametrize("asleep_s", [30, 3600])
async def test_sleep_ends_a_lease_at_that_moment_and_selling_resumes(market, buyer, gamer, windows, asleep_s):
    lease = await buyer.rent()
    await trio.sleep(25)
    with windows.spell("leaving"):
        served_ms = gamer.lease(lease).served_ms
        assert gamer.lease(lease).why == "paused" and details(gamer) == ["Windows is going to sleep"]
        await trio.sleep(1)
        gamer.sleep()
        await trio.sleep(asleep_s)
        assert not buyer.search()
        gamer.wake()
    await market.until(buyer.search, 60)
    await market.until(lambda: buyer.lease(lease).settled)
    assert (buyer.lease(lease).reason, buyer.lease(lease).paid) == ("reclaimed", served_ms)


@pytest.fixture
async def api(gamer):
    transport = httpx.ASGITransport(app := build_app(gamer.node, "http://node", None, "owner", FixedLinks()))
    async with httpx.AsyncClient(transport=transport, base_url="http://node") as client:

        async def call(method, path, token="owner", **body):
            return await client.request(
                method, path, headers={"authorization": f"Bearer {token}"}, json=body or None
            )

        call.paths = app.openapi()["paths"]
        yield call


async def test_its_token_can_only_report_pause_and_resume_and_only_until_it_is_removed(api):
    assert (await api("PUT", "/v1/companion/report")).json()["code"] == "no_companion"
    token = (await api("PUT", "/v1/companion")).json()["token"]
    assert (await api("PUT", "/v1/companion")).json()["token"] == token
    guarded = [
        (m.upper(), path) for path, methods in api.paths.items() for m in methods if path.startswith("/v1")
    ]
    opened = {
        f"{method} {path}" for method, path in guarded if (await api(method, path, token)).status_code != 401
    }
    assert len(guarded) > 50 and opened == {"PUT /v1/companion/report", "POST /v1/pause", "POST /v1/resume"}
    await api("DELETE", "/v1/companion")
    await api("PUT", "/v1/companion")
    assert (await api("PUT", "/v1/companion/report", token)).status_code == 401


async def test_a_report_is_answered_with_what_the_tray_shows(market, buyer, gamer, api):
    async def report(times=1, **body):
        for _ in range(times):
            await trio.sleep(1)
            found = (await api("PUT", "/v1/companion/report", **body)).json()
        return found

    await api("PUT", "/v1/companion")
    assert (await api("GET", "/v1/companion")).json()["state"] == "away"
    tray = await report(4, load_percent={})
    assert (tray["state"], tray["watch_for"], tray["earned_today_usd"]) == ("on_sale", ["elden*"], "0.000000")
    assert (await api("GET", "/v1/companion")).json() == {
        "state": "watching",
        "detail": None,
        "has_counters": True,
    }
    lease = await buyer.rent()
    assert (await report(25))["state"] == "rented"

    gamer.node.notices.post("The hub is down", "<b>Still</b>")
    (notice,) = (await report())["notices"]
    assert notice["body"] == "<b>Still</b>" and (await report(after=notice["seq"]))["notices"] == []

    assert (await report(presence="shutdown"))["leases"] == 1  # Its last seconds are not paid for yet.
    assert (await report(10, presence="shutdown"))["leases"] == 0 and not gamer.lease(lease).unpaid
    tray = await report(6, steam=True)
    assert (tray["state"], tray["detail"]) == ("off_sale", "a Steam game is running")
    assert tray["earned_today_usd"] == (await api("GET", "/v1/earnings")).json()[-1]["earned_usd"] > "0.02"
    assert (await report(3, programs=["elden*"]))["detail"] == "elden* is running"
    assert "one of awake, sleep" in (await report(presence="away"))["detail"]


async def test_the_tray_of_a_revoked_seller_does_not_say_on_sale(market):
    await (club := Club(market)).machine.start()
    seller = await club.add(sells=offer())
    routes = CompanionRoutes(seller.node, "owner")
    await market.until(lambda: routes._tray(0)["state"] == "on_sale")
    club.revoke(seller)
    await market.until(lambda: routes._tray(0)["detail"] == "this node is no member of its market", 3600)


@pytest.fixture
async def rig_of_three(market):
    """Two of one model, and a smaller one."""
    seller = await market.add()
    seller.rig.install("RTX 3060", 12)
    seller.rig.install(count=2)
    seller.rig.cards = [
        card._replace(devices=(f"sim/gpu=all:{n}",)) for n, card in enumerate(seller.rig.cards)
    ]
    return seller


async def test_several_cards_are_sold_only_together(market, buyer, rig_of_three):
    await rig_of_three.sell_cards([buyer.key], price="3.6", quiet_ms=20_000)
    (match,) = await market.until(buyer.search)
    assert (match.size.cards, match.rate, match.ask.offer.id) == (2, 7_200_000, "rtx-4090")
    lease = await buyer.rent()
    await trio.sleep(2)
    assert not buyer.search()
    with pytest.raises(BadInput, match="or one of its leases"):
        order = SellOrder(only=Request.of({"gpu": ["3060"]}), price=PriceOrder(1))
        await rig_of_three.call(lambda: rig_of_three.node.sell_planner.sell(order))
    with rig_of_three.rig.spell("errors", 0), rig_of_three.rig.spell("errors", 1):
        await trio.sleep(12)
        assert buyer.lease(lease).why == "errors"
    await market.until(buyer.search, 30)
    with rig_of_three.rig.spell("hot", 0):  # A job would get this one too.
        await trio.sleep(3)
        assert not buyer.search() and all("another card" in each for each in details(rig_of_three))


async def test_an_automatic_price_of_cards_that_go_together_is_for_all_of_them(market, buyer, rig_of_three):
    await rig_of_three.sell_cards(floor="0.20")
    await market.add(sells=offer(usd="0.10", vram_mb=24_576))
    await trio.sleep(900)
    assert [match.rate for match in buyer.search(count=2)] == [2 * 320_000]  # A day's fall from 0.40.


@pytest.mark.parametrize(("cards", "devices"), [(1, [0]), (2, [1, 2]), (3, [0, 1, 2])])
async def test_a_declared_offer_cannot_take_them_apart(rig_of_three, cards, devices):
    async def sell(written, numbers):
        order = SellOrder(load_json(dump_json(written)), [f"sim/gpu=all:{n}" for n in numbers])
        return await rig_of_three.call(lambda: rig_of_three.node.sell_planner.sell(order))

    with pytest.raises(BadInput, match="Declare one offer of 3 cards"):
        await sell(offer(cards=cards), devices)
    whole = offer()
    whole["gpu"]["count"] = 3
    assert len(await sell(whole, range(3))) == 1
