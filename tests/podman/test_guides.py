"""The three guides, pasted into a shell one after another, as an operator, a seller and a buyer would."""

import os
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

from sim.fakes.nvml import geforce
from tests.support.daemons import LOOPBACK, wait_for
from tests.support.forked import SLOWNESS

GUIDES = Path(__file__).parents[2] / "docs/guides"


def follow(guide, node, places):
    """Runs the guide's commands, with this machine's names in place of its examples. Returns what they print."""
    script = "".join(re.findall(r"```sh\n(.*?)```", (GUIDES / guide).read_text(), re.DOTALL))
    for example, own in {"./install\n": "", **places}.items():  # .ci/install runs the installer.
        assert example in script
        script = script.replace(example, own)
    (folder := node.home.path.with_suffix(".cwd")).mkdir()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {**os.environ, **node.env, "PATH": path, "GPUMARKET_HOME": str(node.home.path), "BROWSER": "true"}
    done = subprocess.run(
        ["bash", "-ec", script], env=env, cwd=folder, capture_output=True, text=True, timeout=240 * SLOWNESS
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_guides_lead_from_nothing_to_a_paid_job(rig, daemon, nvml):
    operator, buyer = daemon("operator"), daemon("buyer")
    seller = daemon("seller", nvml(geforce(uuid=rig.uuids[0])).env)
    on_loopback = {"club.example": "127.0.0.1 --port 0 --hub-port 0 --no-service"}
    said = follow("start-a-market.md", operator, on_loopback)
    alice, bob = re.findall(r"^gpumarket\w{40,}$", said, re.MULTILINE)

    assert "idle" in follow("sell-my-card.md", seller, {"INVITE": f"{alice} --listen {LOOPBACK}"})
    assert "They have no internet. With --egress" in " ".join(
        seller.run("sell", "--price", 0.3).stderr.split()
    )
    wait_for(lambda: operator.json("search", "--jobs"))

    said = follow("run-my-job.md", buyer, {"INVITE": f"{bob} --listen {LOOPBACK}", "ubuntu:24.04": rig.image})
    assert re.search(r"^Running on a rented machine\n[1-9]\d*$", said, re.MULTILINE)
    spent = Decimal(buyer.json("ledger")["spent_usd"])
    wait_for(lambda: Decimal(seller.json("ledger")["redeemed_usd"]) == spent > 0)
