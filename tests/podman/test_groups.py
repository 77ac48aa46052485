import json
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.support.daemons import wait_for


@pytest.fixture(scope="module")
def other(pair, shared_daemon):
    """A second seller. It cannot be told from the first but by its price."""
    seller = shared_daemon("other").up(peer=pair.buyer)
    pair.sell(seller, "7.2", pair.rig.devices[2:3])
    return seller


def test_two_ranks_exchange_data_down_to_a_last_word(pair, other, tmp_path):
    script = """
        head -c 300000 /dev/urandom > /out/sent; httpd -p 8080 -h /out
        peer=rank$((1 - GPUMARKET_RANK)) web=$GPUMARKET_PORT_8080
        echo $GPUMARKET_RANK of $GPUMARKET_NODES
        wget -qO /out/got $peer:$web/sent && wget -qO /out/own rank$GPUMARKET_RANK:$web/sent
        # Rank 1 speaks last, and exits before anyone listens.
        if [ $GPUMARKET_RANK = 0 ]; then
            nc $peer $GPUMARKET_PORT_7000 -e echo ready; sleep 2; nc -l -p 7000 -e dd of=/out/last status=none
        else
            nc -l -p 7000 -e dd of=/dev/null status=none; nc $peer $GPUMARKET_PORT_7000 -e echo bye
        fi
    """
    done = pair.buyer.run(
        *pair.order(script, "--nodes", 2, "--port", 8080, "--port", 7000, "--out", tmp_path)
    )
    assert (tmp_path / "rank-0/last").read_text() == "bye\n"
    assert sorted(done.stdout.splitlines()) == ["0| 0 of 2", "1| 1 of 2"]
    for rank in range(2):
        sent = (tmp_path / f"rank-{rank}/sent").read_bytes()
        assert len(sent) == 300_000 and sent == (tmp_path / f"rank-{rank}/own").read_bytes()
        assert sent == (tmp_path / f"rank-{1 - rank}/got").read_bytes()
    assert len({lease["seller"] for lease in pair.buyer.json("leases", "--limit", 2)}) == 2


def test_a_rank_that_fails_ends_the_group_with_its_code(pair, other):
    wait_for(lambda: len(pair.buyer.json("search", "--jobs")) == 2)
    jobs = pair.buyer.json(*pair.order("[ $GPUMARKET_RANK = 1 ] && exit 7; sleep 600", "--nodes", 2), code=7)
    assert [job["reason"] for job in jobs] == ["group", "exit"]
    assert not pair.buyer.client.leases(live=True)


def test_one_forwarded_port_outlives_a_replacement(pair, other):
    def page():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/gpu", trust_env=False, verify=False, timeout=60).text

    wait_for(lambda: len(pair.buyer.json("search", "--jobs")) == 2)
    script = "ls /dev/stand-ins-* > /out/gpu; exec httpd -f -p 8080 -h /out"
    bid = pair.buyer.json("bid", "--keep", "--image", pair.rig.image, "--", "sh", "-c", script)["id"]
    with subprocess.Popen(
        pair.buyer.command("forward", bid[:8], "0:8080", "--json"), stdout=subprocess.PIPE
    ) as forward:
        try:
            port = json.loads(forward.stdout.readline())["local_port"]
            assert wait_for(page) in ("gpu0\n", "gpu1\n")
            pair.seller.run("pause")
            wait_for(lambda: page() == "gpu2\n")
        finally:
            over = pair.buyer.json("cancel", bid)
    assert (forward.returncode, len(over["leases"])) == (0, 2)
