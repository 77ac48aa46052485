"""The checkers of jobs can fail: a bug is planted, and the promise that it breaks must be named."""

import trio

from gpumarket.lease.lease import Lease
from gpumarket.node.buyer_jobs.collector import Collector
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.node.seller_jobs.hosted_job import HostedJob
from gpumarket.store.leases import LeaseRows
from sim.checks import check, jobs
from sim.fakes.sandbox import SimSandbox
from sim.market import offer, open_market
from sim.run import calm_down
from tests.support.planting import story_tests, wrap


async def story():
    async with open_market() as market:
        buyer, seller, other = [await market.add() for _ in range(3)]
        for machine, usd, cards in ((seller, "3.6", 1), (other, "7.2", 2)):
            await machine.sell_jobs(offer(usd=usd, cards=cards), [buyer.key])
        await trio.sleep(1)
        buyer.run_job(10**6, pull_ms=5000, retry=True, budget="0.1")
        await trio.sleep(30)
        await seller.release(seller.leases()[0])
        await trio.sleep(1)
        second = buyer.run_job(10**6)  # On the first card, if that is on sale during the notice.
        await trio.sleep(70)
        await buyer.call(lambda: buyer.node.jobs.cancel(second))
        await trio.sleep(10)
        buyer.run_job(10**6)
        await trio.sleep(15)
        seller.crash()
        await trio.sleep(200)
        await calm_down(market)
        return check(market.evidence)


def frees_a_card_during_the_notice(patch):
    patch.setattr(LiveLeases, "set_occupied", lambda *_: None)
    statement = "DELETE FROM cards WHERE lease_id = :id AND NOT (SELECT open FROM leases WHERE id = :id)"
    patch.setattr(
        LeaseRows, "free_cards", lambda self, lease_id: self._sql.write(statement, {"id": lease_id})
    )


def bills_for_the_pull(patch):
    def prepare(original, self):
        self._live_leases.begin_billing(self.lease.id)
        return original(self)

    wrap(patch, HostedJob, "_prepare", prepare)


def gives_each_try_the_whole_budget(patch):
    patch.setattr(Lease, "most_ms", 0)


def sets_no_deadline(patch):
    patch.setattr(LiveLeases, "paid_until_ms", lambda *_: 10**12)


def kills_a_stopped_job_at_once(patch):
    def set_deadline(original, self, job, steady_ms, notice_ms):
        original(self, job, steady_ms, notice_ms * bool(steady_ms))

    wrap(patch, SimSandbox, "set_deadline", set_deadline)


def never_fetches_results(patch):
    patch.setattr(Collector, "collect", lambda *_: trio.sleep_forever())


BUGS = {
    frees_a_card_during_the_notice: (jobs.no_device_is_in_two_containers, "two containers"),
    bills_for_the_pull: (jobs.a_job_costs_only_its_running_time, "did not run so long"),
    gives_each_try_the_whole_budget: (jobs.a_job_costs_only_its_running_time, "one budget"),
    sets_no_deadline: (jobs.a_container_dies_at_its_paid_deadline, "ran past"),
    kills_a_stopped_job_at_once: (jobs.a_stopped_job_gets_its_notice, "of notice"),
    never_fetches_results: (jobs.every_job_comes_to_an_end, "still open"),
}

test_with_no_bug_the_story_breaks_no_promise, test_a_planted_bug_is_caught = story_tests(story, BUGS)
