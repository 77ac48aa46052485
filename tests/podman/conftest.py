"""Real daemons that run real containers."""

import shutil
import subprocess

import pytest

from sim.market import offer
from sim.stand_ins import stand_ins, what_is_missing
from tests.support.daemons import wait_for


@pytest.fixture(scope="session")
def rig():
    if missing := what_is_missing():
        pytest.skip(missing)
    if not shutil.which("catatonit"):
        pytest.skip("it needs catatonit")
    with stand_ins() as made:
        yield made


class Pair:
    """A buyer, and a seller of two cards at a micro-dollar a millisecond each."""

    def __init__(self, daemon, rig, *terms, up=(), prefix=()):
        self.rig, self.seller, self.buyer = rig, daemon("seller"), daemon("buyer")
        self.seller.prefix = self.buyer.prefix = list(prefix)
        self.buyer.up(peer=self.seller.up(*up))
        self.sell(self.seller, "3.6", rig.devices[:2], *terms)

    def sell(self, seller, usd, devices, *terms):
        written = {**offer("T4", usd, len(devices)), "compute": {"vcpu": 1, "ram_mb": 1024}}
        named = [word for device in devices for word in ("--device", device)]
        usual = (
            "--allow",
            self.buyer.status["key"],
            "--voucher-every",
            "500ms",
            "--job-disk",
            "64MB",
            "--notice",
            "2s",
        )
        (listed,) = seller.sell(written, *named, *usual, *terms)
        assert listed["jobs"], listed["no_jobs"]
        wait_for(
            lambda: any(row["seller"] == seller.status["key"] for row in self.buyer.json("search", "--jobs"))
        )

    def order(self, script, *options, image=None):
        return ("run", "--image", image or self.rig.image, *options, "--", "sh", "-c", script)

    def detach(self, script, *options):
        return self.buyer.json(*self.order(script, "--detach", *options))

    def finished(self, job):
        return wait_for(lambda: found if (found := self.buyer.client.job(job["id"]))["finished"] else None)

    def output(self, job):
        return self.buyer.run("logs", job["id"]).stdout

    def containers(self, *more):
        label = f"label=gpumarket.node={self.seller.status['key']}"
        return subprocess.check_output(
            ["podman", "ps", "--quiet", "--filter", label, *more], text=True
        ).split()


@pytest.fixture(scope="module")
def pair(rig, shared_daemon):
    return Pair(shared_daemon, rig)


@pytest.fixture
def new_pair(rig, daemon):
    return lambda *terms, **more: Pair(daemon, rig, *terms, **more)
