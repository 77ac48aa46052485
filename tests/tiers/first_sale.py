"""A newcomer's first sale, as the README tells it, with nothing but commands in a shell."""

import json
import re
import shlex
import time
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

from sim.market import offer
from tests.support.daemons import LOOPBACK
from tests.tiers.debian import PROJECT_IMAGE

PROJECTS = Path(__file__).with_name("projects")


def until(look):
    for _ in range(600):
        if found := look():
            return found
        time.sleep(2)
    raise AssertionError("it never happened")


@contextmanager
def published(account, archive):
    """The image's name, in a registry on loopback."""
    config = "version: 0.1\nstorage: {filesystem: {rootdirectory: registry}}\nhttp: {addr: '127.0.0.1:0'}\n"
    account.run(f"printf %s {shlex.quote(config)} >registry.yml")
    pid = account.run("docker-registry serve registry.yml >registry.log 2>&1 & echo $!").stdout.strip()
    try:
        place = until(
            lambda: re.search(r"listening on (127.0.0.1:\d+)", account.run("cat registry.log").stdout)
        )[1]
        name, changes = f"{place}/team/project", shlex.join(f"--change={change}" for change in PROJECT_IMAGE)
        account.run(f"podman import {changes} {archive} {name}")
        account.run(f"podman push --tls-verify=false {name} && podman rmi {name}")
        yield name
    finally:
        account.run(f"kill {pid}")


class Club:
    """`friend` has gpumarket already. It keeps the hub and the market in one home, and buys from another."""

    def __init__(self, friend, gamer):
        self.friend, self.gamer = friend, gamer

    def open(self):
        hub = self.json(self.friend, "gpumarket --home club hub up --api 127.0.0.1:0 --json")
        self.friend.run(
            f"gpumarket --home club up --listen {LOOPBACK} --private --market club --hub {hub['url']}"
        )
        self.friend.run(
            f'gpumarket up --listen {LOOPBACK} --join "$(gpumarket --home club invite me --credit 5)"'
        )

    def install(self):
        """Returns what the installer said. The checkout is then deleted."""
        self.gamer.clone()
        said = self.gamer.run("cd gpumarket && ./install 2>&1 && cd .. && rm -rf gpumarket").stdout
        self.gamer.setup += 'PATH="$HOME/.local/bin:$PATH"; '
        return said

    def sell(self, device, image, *terms):
        invite = self.friend.run("gpumarket --home club invite gamer").stdout.strip()
        self.gamer.run(f"gpumarket up --listen {LOOPBACK} --join {shlex.quote(invite)}")
        written = {**offer("RTX 4090", "0.36"), "compute": {"vcpu": 1}, "memory": {"ram_mb": 2048}}
        self.gamer.run(f"echo {shlex.quote(json.dumps(written, default=float))} >card.json")
        options = f"--device {device} --registry http://{image.partition('/')[0]} {shlex.join(terms)}"
        (listed,) = self.json(self.gamer, f"gpumarket sell --offer card.json {options} --json")
        assert (listed["no_jobs"], listed["no_capabilities"]) == (None, None)
        until(lambda: self.json(self.friend, "gpumarket search --jobs --json"))

    def start(self, project, image, command):
        self.friend.put(PROJECTS, [project], ".")
        self.friend.run(f"echo KEY=secret >{project}/.env; echo .env >{project}/.gpumarketignore")
        return self.friend.start(
            f"gpumarket run --gpu 4090 --image {image} --in {project} --out results -- {command}"
        )

    def last_job(self):
        return self.json(self.friend, "gpumarket jobs --json")[-1]

    def check_payment(self):
        """What the buyer paid for its last job has been redeemed at the hub, for the seller."""
        job = self.last_job()

        def redeemed():
            leases = self.json(self.gamer, "gpumarket leases --json")
            (lease,) = (each for each in leases if each["id"] == job["lease"])
            return lease["hub"] and Decimal(lease["redeemed_usd"]) == Decimal(job["paid_usd"])

        assert Decimal(job["paid_usd"]) > 0
        until(redeemed)

    def close(self):
        self.gamer.run("gpumarket down", code=None)
        for command in ("down", "--home club down", "--home club hub down"):
            self.friend.run(f"gpumarket {command}", code=None)

    @staticmethod
    def json(account, script, code=0):
        return json.loads(account.run(script, code).stdout)
