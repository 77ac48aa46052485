"""Whom a job can reach, and who can reach it."""

import os
import secrets
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from gpumarket.jobs.wire import Wire, read_message
from gpumarket.lease.jobs.job import JOB_PROTOCOL, STREAM_PROTOCOL
from gpumarket.records.errors import CannotDo
from gpumarket.records.packing import pack
from tests.support.daemons import wait_for
from tests.support.hosts import start_host

# These exist only inside the test's own namespaces.
WORLD, SELLERS_OWN, ON_THE_LAN = "11.22.33.44", "11.22.44.55", "192.168.77.1"


async def test_a_third_node_can_reach_none_of_a_jobs_streams(pair, nursery):
    job = pair.detach("echo secret; httpd -f -p 8080")
    seller = SimpleNamespace(key=pair.seller.status["key"], addrs=pair.seller.status["addrs"])
    network, codes = (await start_host(nursery)).network, []
    asked = {
        "lease": job["lease"],
        "job": len(pair.buyer.client.jobs()),
        "path": "in",
        "offset": 0,
        "port": 8080,
    }
    asked |= {"command": ["true"], "image": pair.rig.image}
    for op in ("log", "get", "put", "checkpoint", "exec", "forward"):
        async with network.open_stream(seller.key, STREAM_PROTOCOL, addrs=seller.addrs) as stream:
            await Wire(stream).tell(op=op, **asked)
            with pytest.raises(CannotDo) as refused:
                await Wire(stream).next()
            codes.append(refused.value.code)
    for op in ("submit", "status", "go", "cancel", "done"):
        with pytest.raises(CannotDo) as refused:
            read_message(
                await network.request(seller.key, JOB_PROTOCOL, pack({"op": op, **asked}), timeout_ms=30_000)
            )
        codes.append(refused.value.code)
    assert (set(codes), pair.buyer.client.job(job["id"])["state"]) == ({"unknown_job"}, "running")
    pair.buyer.run("stop", job["id"])


@pytest.fixture
def home_network(rig, tmp_path):
    """A home behind a router, and beyond that the world. A web server answers at every address of both."""
    if os.geteuid():
        pytest.skip("it needs root, for network namespaces")
    home, world = (f"gm{secrets.token_hex(4)}" for _ in range(2))
    (tmp_path / "page").write_text("hello\n")
    with ExitStack() as stack:
        for name in (home, world):
            subprocess.run(["ip", "netns", "add", name], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
        steps = {
            home: f"link add w type veth peer name w netns {world}; link set lo up; link set w up; "
            f"addr add 192.168.77.2/24 dev w; addr add {SELLERS_OWN}/32 dev w; route add default via {ON_THE_LAN}",
            world: f"link set lo up; link set w up; addr add {ON_THE_LAN}/24 dev w; addr add {WORLD}/32 dev lo",
        }
        for name, batch in steps.items():
            subprocess.run(
                ["ip", "-n", name, "-batch", "-"], input=batch.replace("; ", "\n"), text=True, check=True
            )
            enter = ["nsenter", f"--net=/run/netns/{name}"]
            command = [*enter, sys.executable, "-m", "http.server", "80", "--directory", tmp_path]
            server = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            )
            stack.callback(server.kill)
        enter = ["nsenter", f"--net=/run/netns/{home}"]
        for host in (WORLD, SELLERS_OWN, ON_THE_LAN, "127.0.0.1"):
            probe = [*enter, "busybox", "wget", "-Y", "off", "-qO-", f"http://{host}/page"]
            wait_for(lambda probe=probe: subprocess.run(probe, capture_output=True).stdout)
        yield enter


def test_egress_leads_to_the_world_and_not_to_the_sellers_home(new_pair, home_network):
    pair = new_pair(prefix=home_network)
    assert "closed to the internet" in pair.buyer.run(*pair.order("true", "--egress"), code=1).stderr
    pair.sell(pair.seller, "3.6", pair.rig.devices[:2], "--egress")
    wait_for(lambda: pair.buyer.json("search")[0]["offer"]["gpumarket"]["jobs"]["egress"])
    assert "unreachable" in pair.buyer.run(*pair.order(f"wget -qO- http://{WORLD}/page"), code=1).stderr

    closed = [
        f"{host}:80" for host in (SELLERS_OWN, ON_THE_LAN, "localhost", "2130706433", "[::ffff:127.0.0.1]")
    ]
    script = f"""wget -qO- http://{WORLD}/page; wget -Y off -qO- http://{WORLD}/page 2>&1 | grep -o unreachable
        set -f; for place in {WORLD}:80 {WORLD}:25 {" ".join(closed)}; do
          printf "CONNECT $place HTTP/1.1\\nHost: x\\n\\nGET /page HTTP/1.0\\n\\n" |
            nc 127.0.0.1 3128 | grep -oE '403|hello'
        done"""
    seen = pair.buyer.run(*pair.order(script, "--egress")).stdout.split()
    assert seen == ["hello", "unreachable", "hello", *["403"] * 6]
