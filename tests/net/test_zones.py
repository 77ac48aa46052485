"""What a stranger's address may make a node dial. Only sockets of the test's own are ever offered to it."""

import ipaddress
import socket
import sys
from contextlib import ExitStack

import pytest
import trio

from gpumarket.net.addresses import peer_id_of
from gpumarket.net.zones import Zone, Zones
from gpumarket.ports.network import NoAnswer
from tests.support.hosts import start_host
from tests.support.internet import Place
from tests.support.records import BUYER, SELLER


@pytest.fixture
def zones():
    made = Zones()
    made.own = frozenset(map(ipaddress.ip_interface, ["192.168.1.5/24", "2a00:1:2:3::5/64"]))
    return made


@pytest.mark.parametrize(
    ("zone", "hosts"),
    [
        (Zone.MACHINE, "127.0.0.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 192.168.1.5 2a00:1:2:3::5"),
        (Zone.LAN, "192.168.1.1 10.0.0.1 100.64.0.1 fd00::1 2002:a00:1:: ::ffff:10.0.0.1 2a00:1:2:3::6"),
        (Zone.NOWHERE, "0.0.0.0 :: 169.254.1.1 fe80::1 224.0.0.1 255.255.255.255"),
        (Zone.INTERNET, "11.0.0.1 2a00:1:2:4::1"),
    ],
)
def test_every_spelling_of_a_near_address_is_known_for_one(zones, zone, hosts):
    assert {zones.zone_of(host) for host in hosts.split()} == {zone}
    assert {zones.obstacle(host) is None for host in hosts.split()} == {zone is Zone.INTERNET}


@pytest.mark.parametrize("opens", [lambda zones: zones.note_named("10.1.1.1"), Zones.allow_lan])
def test_naming_a_lan_opens_no_loopback(zones, opens):
    opens(zones)
    assert (
        zones.obstacle("192.168.1.9") is None
        and zones.obstacle("127.0.0.1")
        and zones.obstacle("169.254.1.1")
    )


@pytest.mark.parametrize("start", ["/ip4/127.0.0.1", "/dns4/localhost"])
@pytest.mark.parametrize("through", ["", f"/p2p/{peer_id_of(BUYER.key)}/p2p-circuit"])
async def test_an_ask_cannot_make_a_buyer_dial_its_own_machine(nursery, start, through):
    buyer = await start_host(nursery)
    buyer.network.dialer.zones = Zones()
    with socket.create_server(("127.0.0.1", 0)) as trap:
        trap.setblocking(False)
        addr = f"{start}/tcp/{trap.getsockname()[1]}{through}/p2p/{peer_id_of(SELLER.key)}"
        with pytest.raises(NoAnswer, match="is on this machine, and no --peer or invite"):
            await buyer.network.request(SELLER.key, "/test/1", b"", addrs=[addr], timeout_ms=30_000)
        await trio.lowlevel.checkpoint()
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_the_kernel_tells_of_each_change_of_address_and_of_nothing_else(internet):
    script = """
import os
from gpumarket.net.zones import AddressNews
news = AddressNews()
assert news.has_any() and not news.has_any()
for change in ("add", "del"):
    assert os.system(f"ip addr {change} 127.0.0.9/8 dev lo") == 0
    assert news.has_any() and not news.has_any()
"""
    with ExitStack() as stack:  # With no link, whose own address would come at some moment.
        Place(stack).run(sys.executable, "-c", script)
