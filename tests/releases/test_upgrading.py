"""A home that a release has used, taken over by today's node."""

import hashlib
from contextlib import closing, suppress

import pytest

from gpumarket.daemon.lock import holder
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.store.store import Store
from sim.market import offer
from tests.releases.keep import RELEASES, restore
from tests.support.daemons import wait_for
from tests.support.released import only_0_1_0

RENTS = {
    "bare": {},
    "one rule": {"gpu": "H100", "affinities": ["gpu!=a100"], "max_price": "9"},
    "all": {
        "gpu": ["H100", "A100"],
        "count": 2,
        "vram_mb": 1024,
        "in_stock": True,
        "max_price": 20,
        "affinities": ["gpu:in:h100", "gpu!=t4"],
        "term_ms": 3_600_000,
        "budget": "5.5",
    },
}


def test_a_key_that_was_used_before_gives_the_same_lease_bid_and_job(released, daemon):
    seller = daemon("seller").up()
    old = daemon("buyer", released).up(peer=seller)
    seller.sell(offer("H100", "1", 8, vram_mb=81920))
    wait_for(lambda: old.client.search({}))

    def order_all(client):
        leases = [client.rent(order, key)["id"] for key, order in RENTS.items()]
        job = {"image": "python", "env": {"B": "1", "A": "2"}, "command": ["x"], "budget": 1}
        return leases, client.place({"gpu": "B200", **job}, "k")["id"], client.run(job, "k")["id"]

    before = order_all(old.client)
    old.run("down")
    new = daemon("buyer").up()
    assert order_all(new.client) == before and len(new.client.leases()) == len(RENTS)
    with pytest.raises(BadInput, match="used for another request"):
        new.client.rent({**RENTS["all"], "budget": "5.6"}, "all")


@only_0_1_0
def test_a_home_that_one_order_had_killed_for_good_opens(released, daemon):
    seller = daemon("seller").up()
    old = daemon("buyer", released).up(peer=seller)
    seller.sell(offer())
    wait_for(lambda: old.client.search({}))
    lease = old.client.rent({}, f"job {hashlib.sha256(b'step-1').hexdigest()[:24]} 0")
    with suppress(CannotDo):
        old.client.run({"image": "python"}, "step-1")
    wait_for(lambda: holder(old.home.path, "node") is None)
    new = daemon("buyer").up()
    wait_for(lambda: new.client.jobs()[0]["finished"])
    assert (new.client.jobs()[0]["reason"], new.client.lease(lease["id"])["state"]) == ("no_match", "running")


def test_a_jobs_lease_is_still_found_by_its_intent_and_a_callers_by_its_key(tmp_path):
    restore(RELEASES / "0.1.0/buyer", tmp_path / "buyer")
    with closing(Store(tmp_path / "buyer/node.db")) as store:
        ((job,),) = store.runs.pages()
        assert store.leases.of_intent(f"job:{job.id} 0").id == job.leases[0]
        assert sum(lease.intent.startswith("key:") for page in store.leases.pages() for lease in page) == 3
