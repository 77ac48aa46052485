"""Queues, set-ups, idle boxes, bad checkpoints and the choice of a seller, with their bills, in the simulator."""

import pytest
import trio

from gpumarket.lease.jobs.order import JobOrder
from gpumarket.node.buyer_jobs.job_files import JobFiles
from gpumarket.node.seller_jobs import hosted_job
from gpumarket.records.errors import CannotDo
from sim.market import offer


@pytest.fixture
async def buyer(market):
    return await market.add("buyer")


@pytest.fixture
def add_seller(market, buyer):
    async def add(usd="3.6", cards=1):
        await (seller := await market.add()).sell_jobs(offer(usd=usd, cards=cards), [buyer.key])
        await trio.sleep(1)
        return seller

    return add


async def finished(market, buyer, run, within_s=3000):
    return await market.until(lambda: found if (found := buyer.job(run)).finished else None, within_s)


def paid(buyer):
    return sum(lease.paid for lease in buyer.leases())


async def test_thirty_jobs_on_two_cards_all_run_once_and_in_order(market, buyer, add_seller):
    await add_seller(), await add_seller("7.2")
    runs = [buyer.run_job(20_000, wait_ms=3_600_000) for _ in range(30)]
    ended = [await finished(market, buyer, run) for run in runs]
    assert {run.state for run in ended} == {"completed"} and len(market.evidence.containers) == 30
    leased_ms = [run.events[1].at_ms for run in ended]
    assert all(first <= later + 200 for first, later in zip(leased_ms, leased_ms[1:], strict=False))  # noqa: RUF007


async def test_a_job_waits_no_longer_than_it_may_but_its_retry_gets_a_wait_of_its_own(
    market, buyer, add_seller
):
    seller = await add_seller()
    first, second = buyer.run_job(200_000, wait_ms=30_000, retry=True), buyer.run_job(1000, wait_ms=30_000)
    assert (await finished(market, buyer, second)).status.cause == "expired"
    await trio.sleep(60)
    await seller.release(seller.leases()[0])
    assert (await finished(market, buyer, first)).state == "completed"


@pytest.mark.parametrize("least_ms", [0, 2], ids=["0.1.0", "today"])
async def test_a_queued_job_that_is_over_at_once_runs_once(market, buyer, add_seller, monkeypatch, least_ms):
    monkeypatch.setattr(hosted_job, "_LEAST_RUN_MS", least_ms)
    await add_seller()
    assert (await finished(market, buyer, buyer.run_job(0, wait_ms=600_000))).state == "completed"
    assert len(market.evidence.containers) == 1


async def test_a_set_up_is_billed_once_for_each_seller(market, buyer, add_seller):
    await add_seller()
    for total in (70_000, 80_000):
        assert (await finished(market, buyer, buyer.run_job(10_000, setup="60000"))).state == "completed"
        assert total - 200 < paid(buyer) < total + 1000
        await trio.sleep(1)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("commit", range(4, 12))
async def test_a_sellers_crash_around_a_set_up_never_leaves_the_job_undone(
    market, buyer, add_seller, moment, commit
):
    seller = await add_seller()
    run = buyer.run_job(3000, setup="2000", retry=True)
    seller.crash_at_commit(moment, skip=commit)
    for _ in range(20):
        await trio.sleep(1)
        await seller.start()
    seller.store.at_commit = lambda _: None
    assert (await finished(market, buyer, run)).state == "completed"
    assert market.evidence.containers[-1].done_ms - market.evidence.containers[-1].start_ms >= 3000


async def test_a_wait_for_room_on_the_sellers_disk_after_a_set_up_is_not_billed(market, buyer, add_seller):
    seller = await add_seller()
    run = buyer.run_job(3000, setup="5000")
    await market.until(lambda: buyer.job(run).state == "running")
    seller.set_disk_full(True)
    await trio.sleep(40)
    seller.set_disk_full(False)
    assert (await finished(market, buyer, run)).state == "completed"
    assert 7800 < paid(buyer) < 9500


async def test_a_job_is_said_to_be_setting_up_until_its_command_has_started(market, buyer, add_seller):
    async def slowly(*arguments):
        await trio.sleep(5)
        await start(*arguments)

    sandbox = (await add_seller()).sandbox
    start, sandbox.start = sandbox.start, slowly
    run = buyer.run_job(60_000, setup="3000")
    await market.until(lambda: buyer.job(run).events[-1].detail == "the container runs")
    assert market.evidence.containers[0].done_ms - market.evidence.containers[0].start_ms > 60_000


async def test_a_forgotten_box_is_billed_for_its_idle_time_and_no_more(market, buyer, add_seller):
    await add_seller()
    run = await finished(market, buyer, buyer.run_job(10**8, pull_ms=400_000, idle_ms=300_000, retry=True))
    assert (run.state, run.status.cause) == ("cancelled", "idle") and 295_000 < paid(buyer) < 310_000


@pytest.mark.parametrize("wait_ms", [None, 60_000])
@pytest.mark.parametrize(
    ("good", "ran_s", "tries", "state"),
    [(2, 35, 3, "completed"), (0, 15, 3, "completed"), (0, 65, 4, "failed")],
)
async def test_falling_back_is_bounded(market, buyer, add_seller, good, ran_s, tries, state, wait_ms):
    seller, _ = await add_seller(), await add_seller("7.2")
    env = {"SAVES_EVERY_MS": "10000", "GOOD_SAVES": str(good)}
    run = buyer.run_job(100_000, retry=True, env=env, wait_ms=wait_ms, budget="1")
    await trio.sleep(ran_s - 10)
    await seller.release(seller.leases()[0])
    ended = await finished(market, buyer, run)
    assert (ended.state, len(ended.leases)) == (state, tries), ended.events


@pytest.mark.parametrize(("usd", "is_kept"), [("3.5", True), ("0.9", False)])
async def test_a_seller_that_has_the_image_is_worth_only_the_time_that_it_saves(
    market, buyer, add_seller, usd, is_kept
):
    first = await add_seller()
    await finished(market, buyer, buyer.run_job(120_000, pull_ms=100_000))
    await add_seller(usd)
    await market.until(lambda: len(buyer.search()) == 2)  # The first clears its job away.
    run = await finished(market, buyer, buyer.run_job(120_000, pull_ms=100_000))
    assert (buyer.node.lease(run.leases[0]).agreement.seller == first.key) == is_kept
    assert ("saves about 1m" in run.events[1].detail) == is_kept


async def test_a_jobs_length_is_learnt_whether_its_end_or_its_leases_is_heard_first(
    market, buyer, add_seller
):
    await add_seller()
    for work_ms in range(5000, 5012):
        await finished(market, buyer, buyer.run_job(work_ms, wait_ms=60_000))
    assert buyer.store.value("SELECT count(*) FROM placements WHERE slot LIKE 'run %'") == 12


async def test_a_seller_that_never_answers_for_the_last_checkpoint_does_not_hold_the_job(
    market, buyer, add_seller
):
    (await add_seller()).sandbox.copy = lambda *_: trio.sleep_forever()
    run = buyer.run_job(5000)
    assert await market.until(lambda: buyer.job(run).state == "completed", 1000)


async def test_a_job_goes_back_at_once_to_a_seller_that_is_selling_again(market, buyer, add_seller):
    sellers = await add_seller(), await add_seller("7.2")
    run = buyer.run_job(10**6, retry=True)
    for seller in sellers:
        await trio.sleep(30)
        await seller.release(seller.leases()[0])
    await trio.sleep(15)
    assert (buyer.job(run).state, len(buyer.job(run).leases)) == ("running", 3)


async def test_a_checkpoint_that_cannot_be_copied_is_shown_while_the_volumes_can(
    market, buyer, add_seller, monkeypatch
):
    async def refuse(*_):
        raise CannotDo("no_room", "the disk is full.")

    async def unchanged(*_):
        return False

    monkeypatch.setattr(JobFiles, "copy_checkpoint", refuse)
    monkeypatch.setattr(JobFiles, "copy_volumes", unchanged)
    monkeypatch.setattr(JobOrder, "writes_volumes", True)
    await add_seller()
    run = buyer.run_job(600_000)
    await trio.sleep(90)
    assert (
        buyer.node.jobs.runners[run.id].attempt.copy_trouble
        == "the checkpoint cannot be copied: the disk is full."
    )
