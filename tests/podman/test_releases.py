"""Jobs between a release and today's node."""

import os

import pytest

from tests.podman.conftest import Pair
from tests.support.released import after_0_1_0, only_0_1_0


@pytest.mark.parametrize("old", ["buyer", "seller"])
def test_a_job_takes_inputs_and_gives_results(rig, released, released_version, daemon, tmp_path, old):
    if (old, released_version) == ("seller", "0.1.0") and os.geteuid():
        pytest.skip("0.1.0 runs jobs only as root")
    pair = Pair(lambda name: daemon(name, released if name == old else {}), rig)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/word").write_text("hello\n")
    folders = ("--in", tmp_path / "in", "--out", tmp_path / "out")
    done = pair.buyer.run(*pair.order("cat word | tee /out/word; sleep 0.6; exit 3", *folders), code=3)
    assert done.stdout == (tmp_path / "out/word").read_text() == "hello\n"
    assert (
        pair.buyer.client.leases()[0]["paid_usd"] == pair.seller.client.leases()[0]["paid_usd"] != "0.000000"
    )


@only_0_1_0
def test_a_group_with_an_old_seller_runs_on_its_declared_ports(rig, released, daemon):
    if os.geteuid():
        pytest.skip("0.1.0 runs jobs only as root")
    pair = Pair(daemon, rig)
    pair.sell(daemon("old", released).up(peer=pair.buyer), "7.2", rig.devices[2:3])
    script = """
        echo $(hostname) $MASTER_ADDR $GPUMARKET_RANK >/out/page; nc -l -p 8000 -e cat /out/page &
        nc rank$((1 - GPUMARKET_RANK)) $GPUMARKET_PORT_8000 -e sh -c 'cat >/out/got'; wait; cat /out/got
    """
    done = pair.buyer.run(*pair.order(script, "--nodes", 2, "--port", 8000))
    assert sorted(done.stdout.splitlines()) == ["0| job 1", "1| job 0"]


@after_0_1_0
def test_a_releases_seller_runs_a_batch_and_joins_a_groups_network(rig, released, daemon, tmp_path):
    pair, old = Pair(daemon, rig), daemon("old", released)
    pair.sell(old.up(peer=pair.buyer), "7.2", rig.devices[2:3])
    script = """
        hostname >/out/page; nc -l -p 8000 -e cat /out/page &
        until nc rank$((1 - GPUMARKET_RANK)) 8000 -e sh -c 'cat >/out/got'; do sleep 0.1; done; wait; cat /out/got
    """
    done = pair.buyer.run(*pair.order(script, "--nodes", 2, "--network"))
    assert sorted(done.stdout.splitlines()) == ["0| rank1", "1| rank0"]
    (tmp_path / "list").write_text("one\n")
    batch = ("--seller", old.status["key"], "--each", tmp_path / "list", "--out", tmp_path / "out")
    pair.buyer.run("map", "--image", rig.image, *batch, "--", "sh", "-c", 'echo $0 >"$GPUMARKET_OUT/item"')
    assert (tmp_path / "out/0/item").read_text() == "one\n"
