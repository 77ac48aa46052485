"""A job's own working folder, entrypoint and user, and sellers that are too old for them."""

from dataclasses import replace

import pytest
import trio

from gpumarket.lease.jobs.order import JobOrder
from gpumarket.market.offers.terms import JobTerms
from gpumarket.market.search.request import Request
from gpumarket.node.seller import listings
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.schema.checks import check
from gpumarket.schema.orders import BidOrderJson
from sim.market import offer


def sent(**order):
    spec = JobOrder.of({"image": "python", **order}).spec.to_json()
    return {key: spec[key] for key in ("workdir", "entrypoint", "user") if key in spec}


def test_a_job_starts_in_its_inputs_or_else_where_its_image_says():
    assert sent() == {"workdir": ""}
    assert sent(inputs="/data") == sent(workdir="/in") == {}
    named = {"workdir": "", "entrypoint": "", "user": "1000:100"}
    assert sent(inputs="/data", **named) == sent(lease="3f9a", **named) == named


@pytest.mark.parametrize(
    ("order", "told"),
    [
        ({"image": "python", "workdir": "app"}, "must be an absolute path"),
        ({"image": "python", "user": "a:b:c"}, "must be USER or USER:GROUP"),
        ({"entrypoint": ""}, "entrypoint is for a job"),
    ],
)
def test_a_bad_override_is_named(order, told):
    with pytest.raises(BadInput, match=told):
        check(BidOrderJson, order)


def test_only_a_seller_without_capabilities_draws_a_warning():
    order = JobOrder.of({"image": "python"})
    assert order.warning_for(JobTerms(overrides=True, capabilities=True)) is None
    assert order.warning_for(JobTerms(overrides=True)).endswith("apt install fail.")


@pytest.fixture
async def buyer(market):
    return await market.add("buyer")


@pytest.fixture
async def old_seller(market, buyer, monkeypatch):
    """The cheapest, with job terms as release 0.1.0 published them."""

    def as_of_old(listed, terms):
        is_old = terms and listed.gpu.model == "T4"
        return with_jobs(listed, replace(terms, overrides=False, capabilities=False) if is_old else terms)

    with_jobs = listings.with_jobs
    monkeypatch.setattr(listings, "with_jobs", as_of_old)
    seller = await market.add()
    await seller.sell_jobs(offer("T4", "1"), [buyer.key])
    await trio.sleep(1)
    return seller


async def finished(market, buyer, run):
    return await market.until(lambda: found if (found := buyer.job(run)).finished else None)


@pytest.mark.parametrize("named", [{"workdir": "/app"}, {"entrypoint": ""}, {"user": "root"}])
async def test_an_override_goes_only_to_a_seller_that_follows_it(market, buyer, old_seller, named):
    assert (await finished(market, buyer, buyer.run_job(1000, **named))).status.cause == "no_match"
    misses = await buyer.node.shortlist.explain(Request.of({"overrides": True}))
    assert misses.removed == [("overrides", 1)] and "too old for --workdir" in misses.nearest[0]

    seller = await market.add()
    await seller.sell_jobs(offer(usd="2"), [buyer.key])
    await trio.sleep(1)
    run = buyer.run_job(5000, **named)
    (hosted,) = await market.until(seller.store.hosted.all)
    assert named.items() <= hosted.spec.to_json().items()
    assert (await finished(market, buyer, run)).state == "completed" and not old_seller.leases()


async def test_an_old_seller_takes_a_plain_job_and_its_buyer_is_told_once(market, buyer, old_seller):
    run = await finished(market, buyer, buyer.run_job(1000))
    (told,) = (event.detail for event in run.events if "no capabilities" in event.detail)
    assert run.state == "completed" and "starts them in /in" in told


async def test_a_held_lease_of_an_old_seller_refuses_an_override(buyer, old_seller):
    lease = await buyer.rent(jobs=True)
    with pytest.raises(CannotDo, match="too old for --workdir"):
        buyer.node.jobs.submit({"image": "job:0", "lease": lease.id, "user": "root"}, lease)
