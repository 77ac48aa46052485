"""A buyer and a seller, each behind a real NAT of its own."""

import re
import subprocess

import pytest

from sim.market import offer
from tests.support.daemons import wait_for


@pytest.mark.parametrize(("nat", "route"), [("masquerade", "punched"), ("masquerade fully-random", "relay")])
def test_they_lease_run_a_job_and_forward_a_port(rig, internet, node_at, nat, route):
    home = internet.home(nat)
    invite = node_at(internet.server(), "relay", "--relay").json("invite")["invite"]
    seller = node_at(internet.home(nat), "seller", "--join", invite)
    buyer = node_at(home, "buyer", "--join", invite)
    assert wait_for(lambda: seller.json("status")["route"] == "relay")
    seller.sell(
        offer("T4", "3.6"), "--device", rig.devices[0], "--allow", buyer.status["key"], "--notice", "1s"
    )
    wait_for(lambda: buyer.json("search", "--jobs"))

    script = "nc -ll -p 9000 -e head -c 3000000 /dev/zero"
    job = buyer.json("run", "--image", rig.image, "--detach", "--", *script.split())
    wait_for(lambda: [link["route"] for link in buyer.json("status")["links"]] == [route])
    with subprocess.Popen(
        buyer.command("forward", job["id"], "9000", "--json"), stdout=subprocess.PIPE
    ) as forward:
        try:
            port = re.search(rb'local_port": ?(\d+)', forward.stdout.read1())[1].decode()
            fetch = f"busybox nc 127.0.0.1 {port} | wc -c"
            wait_for(lambda: int(home.run("sh", "-c", fetch, timeout=60)) == 3_000_000)
        finally:
            forward.terminate()
    buyer.run("stop", job["id"])
    assert (
        wait_for(lambda: seller.json("leases")[0]["settled"])
        and float(seller.json("leases")[0]["paid_usd"]) > 0
    )
