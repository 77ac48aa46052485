"""Real buyers and sellers, killed with -9 in every state of a lease."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from gpumarket.client.client import Client
from gpumarket.records.errors import CannotDo
from sim.market import offer
from tests.support.daemons import LOOPBACK, wait_for

TRAPPED = Path(__file__).parents[1] / "support" / "trapped.py"

# The buyer holds "reserved", and the seller "starting", only until the commit that takes the lease further.
TRAPS = {
    "buyer": [
        "after proposed",
        "before starting",
        "after starting",
        "after running",
        "after paid",
        "after ended",
    ],
    "seller": [
        "after proposed",
        "after reserved",
        "before running",
        "after running",
        "after paid",
        "after ended",
    ],
}


def start_trapped(node, peer, hook="none"):
    node.home.api_file.unlink(missing_ok=True)
    options = ["up", "--foreground", "--listen", LOOPBACK, "--peer", peer.status["addrs"][0], "--hook", hook]
    command = [sys.executable, TRAPPED, "--home", node.home.path, *options]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    wait_for(node.home.api_file.exists)
    node.client = Client.of(node.home)
    return process


def until_answered(call):
    def attempt():
        with suppress(CannotDo):
            return call()

    return wait_for(attempt, within_s=120)


def use_a_lease(buyer, key):
    lease = until_answered(lambda: buyer.client.rent({}, key))
    until_answered(lambda: buyer.client.lease(lease["id"])["billed_ms"] > 500)
    return until_answered(lambda: buyer.client.release(lease["id"]))["id"]


def ran(node):
    fields = ("state", "reason", "billed_ms", "paid_usd", "voucher", "end")
    return {
        lease["id"]: [lease[field] for field in fields]
        for lease in node.client.leases()
        if lease["started_at"]
    }


@pytest.mark.parametrize("victim", ["buyer", "seller"])
def test_killed_in_every_state_both_sides_come_to_agree(daemon, victim):
    nodes = {"buyer": daemon("buyer"), "seller": daemon("seller")}
    buyer, seller = nodes.values()
    other = (seller if victim == "buyer" else buyer).up()
    process = start_trapped(
        nodes[victim], other, hook="true"
    )  # A seller saves a proposal only if it must ask.
    seller.client.sell({"offers": offer(usd="36", cards=8), "voucher_every_ms": 200})
    used = []
    with ThreadPoolExecutor() as pool:
        for trap in TRAPS[victim]:
            (nodes[victim].home.path / "trap").write_text(trap)
            user = pool.submit(use_a_lease, buyer, trap)
            assert process.wait(120) == -signal.SIGKILL, trap
            process = start_trapped(nodes[victim], other)
            used.append(user.result())

    wait_for(lambda: all(lease["settled"] for lease in buyer.client.leases()))
    wait_for(lambda: seller.client.offers()[0]["free"] == 8)
    assert ran(buyer) == ran(seller)
    assert list(ran(buyer)) == used  # One lease for each key, and each outlived the restart.
    assert {tuple(lease[:2]) for lease in ran(buyer).values()} == {("ended", "released")}
    assert buyer.client.ledger()["spent_usd"] == seller.client.ledger()["earned_usd"] != "0.000000"
    nodes[victim].kill()
    process.wait()
