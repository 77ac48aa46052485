"""What only a real card can show. Close games first. A part that cannot run here is skipped, and says why."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.daemons import wait_for

PROGRAM = Path(__file__).with_name("cuda_program.py")
IMAGE = os.environ.get("GPUMARKET_TEST_IMAGE", "python:3.12-slim")


@pytest.fixture
def seller(daemon):
    seller = daemon("seller").up()
    seller.checks = {check["check"]: check for check in seller.json("doctor", code=None)}
    if seller.checks["driver"]["result"] != "ok":
        pytest.skip(f"no card can be used: {seller.checks['driver']['found']}")
    return seller


@pytest.fixture
def buyer(daemon, seller):
    """With every card on sale to it."""
    buyer = daemon("buyer").up(peer=seller)
    terms = ("--price", "0.36", "--voucher-every", "1s", "--quiet-for", "10s", "--playing", "none")
    seller.offers = seller.json("sell", "--allow", buyer.status["key"], *terms)
    wait_for(lambda: buyer.client.search({}))
    return buyer


@pytest.fixture
def cuda(seller):
    if not all((card["id"] or "").startswith("GPU-") for card in seller.json("cards")):
        pytest.skip("CUDA needs whole NVIDIA cards, and these are not")


@contextmanager
def playing(card):
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": card["id"]}
    with subprocess.Popen(
        [sys.executable, PROGRAM, "300"], env=env, stdout=subprocess.PIPE, text=True
    ) as game:
        try:
            assert game.stdout.readline() == "right on 1 of 1 cards\n"
            yield
        finally:
            game.kill()


def card_of(seller, lease_id):
    return wait_for(lambda: [card for card in seller.json("cards") if card["lease"] == lease_id])[0]


def test_the_cards_are_detected_as_the_driver_lists_them(seller, buyer):
    cards = wait_for(lambda: [card for card in seller.json("cards") if card["memory_used_mb"] is not None])
    assert len(cards) == sum(offer["cards"] for offer in seller.offers)
    assert all(offer["detected"] and offer["vram_mb"] for offer in seller.offers)
    if shutil.which("nvidia-smi"):
        listed = subprocess.check_output(["nvidia-smi", "-L"], text=True)
        assert all(card["id"] in listed for card in cards)


def test_a_cuda_program_of_the_owners_takes_the_card_back(seller, buyer, cuda):
    lease = buyer.json("rent")["id"]
    card = card_of(seller, lease)
    with playing(card):
        ended = wait_for(lambda: found if (found := buyer.client.lease(lease))["state"] == "ended" else None)
        assert (ended["reason"], ended["why"]) == ("reclaimed", "owner")
    wait_for(lambda: {each["id"]: each["state"] for each in seller.json("cards")}[card["id"]] == "idle", 120)


def test_a_cuda_job_runs_until_the_owner_plays(seller, buyer, cuda):
    if seller.checks["podman"]["result"] != "ok":
        pytest.skip(f"{seller.checks['podman']['found']} {seller.checks['podman']['mend']}")
    if why := seller.offers[0]["no_jobs"]:
        pytest.skip(f"this machine offers no jobs: {why}")
    order = {"image": IMAGE, "inputs": str(PROGRAM.parent), "command": ["python3", PROGRAM.name, "300"]}
    job = buyer.client.run(order)["id"]
    wait_for(lambda: buyer.client.job(job)["state"] != "pending", 1800)
    wait_for(lambda: buyer.run("logs", job).stdout or buyer.client.job(job)["finished"])
    assert buyer.run("logs", job).stdout == "right on 1 of 1 cards\n", buyer.json("logs", job)
    time.sleep(10)  # Its own load must not count as the owner's.
    assert (running := buyer.client.job(job))["state"] == "running", running  # noqa: RUF018
    with playing(card_of(seller, running["lease"])):
        wait_for(lambda: buyer.client.job(job)["finished"], 120)
    assert buyer.client.job(job)["reason"] == "preempted"
