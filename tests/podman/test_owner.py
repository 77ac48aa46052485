"""A game against a real container, on a card that is detected through the test-built NVML library."""

import subprocess

from sim.fakes.nvml import geforce
from tests.support.daemons import wait_for


def test_a_game_stops_the_job_and_the_jobs_own_load_does_not(rig, daemon, nvml, program):
    cards = nvml(geforce(uuid=rig.uuids[0]))
    seller = daemon("seller").up(env=cards.env)
    buyer = daemon("buyer").up(peer=seller)
    terms = ("--price", "3.6", "--voucher-every", "500ms", "--notice", "5s", "--playing", "sleep-of-a-job")
    (listed,) = seller.json("sell", "--allow", buyer.status["key"], *terms)
    assert listed["jobs"], listed["no_jobs"]
    wait_for(lambda: buyer.client.search({"jobs": True}))
    script = "ls /dev/stand-ins-*; trap 'echo warned; exit' TERM; echo 'sleep 300' > /out/sleep-of-a-job; "
    script += "chmod +x /out/*; /out/sleep-of-a-job & wait"
    job = buyer.client.run({"image": rig.image, "command": ["sh", "-c", script]})["id"]
    wait_for(lambda: buyer.client.job(job)["state"] == "running")
    lease, own = buyer.client.job(job)["lease"], ["--filter", f"label=gpumarket.node={seller.status['key']}"]
    renter = int(subprocess.check_output(["podman", "ps", *own, "--format", "{{.Pid}}"]))

    desktop = [(program("Xorg").pid, 400, 30), (program("chrome").pid, 1500, 20)]
    cards.use(0, (renter, 18_000, 99), *desktop)
    loaded = wait_for(lambda: [c for c in buyer.client.lease(lease)["cards"] if c["load_percent"] == 100])
    assert loaded[0]["memory_used_mb"] == 20_300
    before_ms = buyer.client.lease(lease)["served_ms"]
    wait_for(lambda: buyer.client.lease(lease)["served_ms"] > before_ms + 3000)

    cards.use(0, (renter, 18_000, 85), (program("cs2").pid, 900, 12), *desktop)  # The job starves it.
    ended = wait_for(lambda: found if (found := buyer.client.job(job))["finished"] else None)
    assert "its owner is using it" in ended["detail"] and "cs2" not in str(ended)
    assert buyer.run("logs", job).stdout.split() == ["gpu0", "warned"]
    assert buyer.client.lease(lease)["billed_ms"] == seller.client.lease(lease)["end"]["ms"]
    wait_for(lambda: not subprocess.check_output(["podman", "ps", "--quiet", *own]))
