"""What a named token reaches, where that takes a job or a hub, in the simulator."""

from types import SimpleNamespace

import httpx
import trio

from gpumarket.api.access import _CALLER
from gpumarket.api.app import build_app
from gpumarket.api.routes.job_sockets import _Session
from gpumarket.lease.token import Scope
from sim.market import offer
from sim.practice.api import FixedLinks


async def test_a_bids_id_leads_a_token_to_no_job_of_the_owners(market):
    buyer, seller = await market.add("buyer"), await market.add("seller")
    await seller.sell_jobs(offer(), [buyer.key])
    await trio.sleep(1)
    node = buyer.node
    token, _ = node.tokens.create("agent", frozenset([Scope.BUY]))
    bid = await buyer.bid(jobs=True, token=token.name)
    await trio.sleep(5)
    (lease,) = node.buyer.live()
    order = {"image": "python", "lease": lease.id}
    own = node.jobs.submit(order, lease, token=token.name)
    await node.jobs.cancel(own)
    await market.until(lambda: not node.jobs.runners)
    owners = node.jobs.submit(order, lease)

    def reached_by(caller):
        socket = SimpleNamespace(scope={_CALLER: caller}, query_params={})
        return _Session(node, socket, bid.id, trio.CapacityLimiter(1))._client()._name["job"]

    assert (reached_by(token), reached_by(None)) == (own.number, owners.number)


async def test_the_status_names_a_sold_lease_only_to_those_who_see_it(market):
    await market.add_hub()
    node = (await market.add()).node
    node.redeemer.last_error = trouble = "the hub has not settled the lease 0e94: it is frozen."
    transport = httpx.ASGITransport(build_app(node, "http://node", None, "owner", FixedLinks()))
    secrets = [node.tokens.create(scope, frozenset([scope]))[1] for scope in (Scope.BUY, Scope.SELL)]
    async with httpx.AsyncClient(transport=transport, base_url="http://node") as client:
        for secret, told in zip([*secrets, "owner"], [None, trouble, trouble], strict=True):
            status = await client.get("/v1/status", headers={"authorization": f"Bearer {secret}"})
            assert status.json()["hub"]["last_error"] == told
