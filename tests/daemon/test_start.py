"""What `up` says of a start that does not finish."""

import os

import pytest

from gpumarket.daemon import launch
from gpumarket.daemon.launch import Launch
from gpumarket.daemon.lock import holder
from gpumarket.records.errors import CannotDo
from tests.support.daemons import LOOPBACK, wait_for

STAGE = "waiting for podman to clear away old jobs and run a trial job"


@pytest.fixture
def seller(daemon):
    node = daemon()
    (node.home.path / "sandbox").mkdir(parents=True)
    return node


def test_a_start_that_takes_too_long_names_what_it_waited_for(seller, fake_command, monkeypatch):
    folder = fake_command("podman", "while kill -0 $PPID; do sleep 0.1; done")
    variables = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}
    started = Launch(seller.home, {"listen": LOOPBACK}, variables=variables)
    wait_for(lambda: STAGE in seller.home.log_file().read_text())
    for name, limit_s in (("_SLOW_S", 1), ("START_WITHIN_S", 1), ("STOP_WITHIN_S", 100)):
        monkeypatch.setattr(launch, name, limit_s)
    slow = []
    with pytest.raises(CannotDo, match=f"after 1 s it was still {STAGE}"):
        started.wait_until_ready(slow.append)
    assert slow == [STAGE] and holder(seller.home.path, "node") is None
    assert seller.home.log_file().read_text().endswith("stopping before it was ready\n")


def test_a_start_that_is_killed_names_what_it_was_doing(seller, fake_command):
    folder = fake_command("podman", "kill -9 $PPID")
    variables = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}
    with pytest.raises(CannotDo, match=f"was killed by signal 9 while it was {STAGE}"):
        Launch(seller.home, {"listen": LOOPBACK}, variables=variables).wait_until_ready()
