"""An internet in network namespaces of the tests' own, with real routers. Nothing in it leads anywhere else."""

import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack

import pytest

# As a home router does, it drops whatever nobody inside has asked for.
_RULES = """
table ip home {
    chain out { type nat hook postrouting priority srcnat; oifname wan %s; }
    chain in { type nat hook prerouting priority dstnat; %s }
    chain own { type filter hook input priority filter; iifname wan drop; }
}
"""


class Place:
    def __init__(self, stack):
        self.name = f"gm{secrets.token_hex(4)}"
        subprocess.run(["ip", "netns", "add", self.name], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", self.name])
        self.enter = ["nsenter", f"--net=/run/netns/{self.name}"]
        self.ip("link set lo up")
        self.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")

    def run(self, *command, **how):
        return subprocess.run(
            [*self.enter, *command], check=True, text=True, capture_output=True, **how
        ).stdout

    def ip(self, *lines):
        self.run("ip", "-batch", "-", input="\n".join(lines))

    def plug(self, link, gateway, its_link, network):
        """This place gets .2 in that network, and the gateway .1."""
        self.ip(f"link add {link} type veth peer name {its_link} netns {gateway.name}")
        gateway.ip(f"addr add {network}.1/24 dev {its_link}", f"link set {its_link} up")
        self.ip(
            f"addr add {network}.2/24 dev {link}", f"link set {link} up", f"route add default via {network}.1"
        )


class Internet:
    def __init__(self, stack):
        self._stack = stack
        self._core, self._networks = Place(stack), 0

    def server(self):
        place, self._networks = Place(self._stack), self._networks + 1
        place.plug("wan", self._core, f"to{self._networks}", f"11.0.{self._networks}")
        place.address = f"11.0.{self._networks}.2"
        return place

    def home(self, nat="masquerade", forwarded_port=None):
        """A machine at 192.168.1.2, like everybody's."""
        machine = Place(self._stack)
        machine.router = self.server()
        machine.plug("lan", machine.router, "lan", "192.168.1")
        forward = f"iifname wan tcp dport {forwarded_port} dnat to 192.168.1.2;" if forwarded_port else ""
        machine.router.run("nft", "-f", "-", input=_RULES % (nat, forward))
        return machine


@pytest.fixture
def internet():
    if os.geteuid() or not all(map(shutil.which, ("ip", "nft", "nsenter"))):
        pytest.skip("it needs root, iproute2 and nftables, for network namespaces")
    with ExitStack() as stack:
        yield Internet(stack)


@pytest.fixture
def node_at(internet, daemon):
    def start(place, name, *options, listen="/ip4/0.0.0.0/tcp/0"):
        node = daemon(name)
        node.prefix = place.enter
        return node.up(*options, listen=listen)

    return start
