"""Peers that are named by TXT records, at a real name server on loopback."""

from types import SimpleNamespace

import dns.asyncresolver
import dns.message
import dns.rrset
import pytest
import trio

from gpumarket.net.addresses import peer_id_of
from tests.support.hosts import start_host, until
from tests.support.records import STRANGER


@pytest.fixture
async def records(nursery, monkeypatch):
    async def answer():
        with server:
            while True:
                data, asker = await server.recvfrom(4096)
                reply = dns.message.make_response(dns.message.from_wire(data))
                name = reply.question[0].name
                if texts := found.get(str(name).removeprefix("_dnsaddr.")):
                    reply.answer.append(
                        dns.rrset.from_text(name, 60, "IN", "TXT", *(f'"{t}"' for t in texts))
                    )
                await server.sendto(reply.to_wire(max_size=4096), asker)

    found, server = {}, trio.socket.socket(type=trio.socket.SOCK_DGRAM)
    await server.bind(("127.0.0.1", 0))
    resolver = dns.asyncresolver.Resolver(configure=False)
    resolver.nameservers, resolver.port = ["127.0.0.1"], server.getsockname()[1]
    monkeypatch.setattr(dns.asyncresolver, "Resolver", lambda **_: resolver)
    nursery.start_soon(answer)
    return found


def named(name, key):
    addr = f"/dnsaddr/{name}/p2p/{peer_id_of(key)}"
    return SimpleNamespace(key=key, addr=addr, network=SimpleNamespace(addrs=lambda: [addr]))


async def test_a_peer_is_found_through_nested_records_among_others(nursery, records):
    peer = await start_host(nursery)
    records["club.test."] = ["v=spf1", f"dnsaddr={named('one.club.test', peer.key).addr}"]
    records["one.club.test."] = [
        f"dnsaddr=/ip4/127.0.0.1/udp/1/quic-v1/p2p/{peer_id_of(peer.key)}",
        f"dnsaddr=/ip4/127.0.0.1/tcp/1/p2p/{peer_id_of(STRANGER.key)}",
        f"dnsaddr={peer.network.addrs()[0]}",
    ]
    node = await start_host(nursery, named("club.test", peer.key), wait=False)
    await until(lambda: peer.key in node.network.peers())


@pytest.mark.parametrize(
    ("name", "cause"), [("loop.test", "no TCP address"), ("none.test", "could not be looked up")]
)
async def test_records_that_lead_nowhere_are_named_as_the_cause(nursery, records, name, cause):
    records["loop.test."] = [f"dnsaddr={named('loop.test', STRANGER.key).addr}"]
    node = await start_host(nursery, named(name, STRANGER.key), wait=False)
    assert cause in str(await until(node.network.unreachable))
