"""Multiaddrs and peer ids, in the terms that the rest of the node uses."""

import ipaddress
import socket
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import psutil
from libp2p.peer.id import ID
from multiaddr import Multiaddr

from gpumarket.records.errors import BadInput, quoted
from gpumarket.records.keys import KEY_PREFIX, key_bytes

# An Ed25519 peer id is the identity multihash of the key's protobuf, so it holds the key itself.
_ED25519_ID_PREFIX = bytes.fromhex("002408011220")
DNSADDR = "dnsaddr"  # A name whose TXT records hold whole addresses, so it has no port.
_HOST_KINDS = ("ip4", "ip6", "dns", "dns4", "dns6")
_ROUTE_WORDS = (["p2p"], ["p2p", "p2p-circuit", "p2p"])


class Endpoint(NamedTuple):
    kind: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"/{self.kind}/{self.host}" + f"/tcp/{self.port}" * (self.kind != DNSADDR)


class Route(NamedTuple):
    """A way to a peer."""

    endpoint: Endpoint  # Its own, or that of its relay.
    key: str
    relay: str | None = None

    def __str__(self) -> str:
        through = f"/p2p/{peer_id_of(self.relay)}/p2p-circuit" if self.relay else ""
        return f"{self.endpoint}{through}/p2p/{peer_id_of(self.key)}"


def endpoint_at(place: Sequence[Any]) -> Endpoint:
    """From a socket's address."""
    return Endpoint("ip6" if ":" in place[0] else "ip4", place[0].partition("%")[0], place[1])


def peer_id_of(key: str) -> ID:
    return ID(_ED25519_ID_PREFIX + key_bytes(key))


def key_of(peer_id: ID) -> str | None:
    """None for an identity that is not Ed25519, which has no place in a market."""
    raw = peer_id.to_bytes()
    is_ed25519 = raw.startswith(_ED25519_ID_PREFIX) and len(raw) == len(_ED25519_ID_PREFIX) + 32
    return KEY_PREFIX + raw[-32:].hex() if is_ed25519 else None


def read_listen(text: str) -> Endpoint:
    endpoint, rest = _split(text)
    if endpoint is None or rest or endpoint.kind not in ("ip4", "ip6"):
        raise BadInput(
            f"{quoted(text)} is not an address to listen on, such as /ip4/0.0.0.0/tcp/4001, or none."
        )
    return endpoint


def read_announced(text: str) -> Endpoint:
    """A pasted address may end in a peer's id, which is left out."""
    endpoint, rest = _split(text)
    if (
        endpoint is None
        or rest[:1] not in ([], ["p2p"])
        or len(rest) > 2
        or endpoint.host in ("0.0.0.0", "::")
    ):
        raise BadInput(
            f"{quoted(text)} is not an address that others can dial, such as /dns/gpu.example.org/tcp/4001."
        )
    return endpoint


def read_peer(text: str) -> tuple[Endpoint, str]:
    """Where a peer is, and its key."""
    route = _route(text)
    if route is None or route.relay:
        raise BadInput(
            f"{quoted(text)} is not a peer's {'own ' * bool(route)}address, such as "
            "/ip4/192.0.2.1/tcp/4001/p2p/12D3KooW... `gpumarket status` on a reachable node shows it."
        )
    return route.endpoint, route.key


def routes_in(addrs: Iterable[str]) -> list[Route]:
    """Addresses of other kinds are passed over: a later version may list them."""
    return [route for route in map(_route, dict.fromkeys(addrs)) if route]


def reachable_at(endpoint: Endpoint) -> list[Endpoint]:
    """A wildcard cannot be dialled, so it stands for each address of this machine, loopback last."""
    if not ipaddress.ip_address(endpoint.host).is_unspecified:
        return [endpoint]
    family = socket.AF_INET if endpoint.kind == "ip4" else socket.AF_INET6
    found = [nic.address for nics in psutil.net_if_addrs().values() for nic in nics if nic.family == family]
    ips = {ip for ip in map(ipaddress.ip_address, found) if not ip.is_link_local}
    ordered = sorted(ips, key=lambda ip: (ip.is_loopback, not ip.is_global, ip.packed))
    return [endpoint._replace(host=str(ip)) for ip in ordered]


def _route(text: str) -> Route | None:
    endpoint, rest = _split(text)
    if (
        endpoint is None
        or not (endpoint.port or endpoint.kind == DNSADDR)
        or [*rest[:1], *rest[2:4]] not in _ROUTE_WORDS
        or len(rest) not in (2, 5)
    ):
        return None
    try:
        keys = [key_of(ID.from_base58(each)) for each in rest[1::3]]
    except ValueError:
        return None
    return Route(endpoint, keys[-1], *keys[:-1]) if keys[-1] and keys[0] else None


def _split(text: str) -> tuple[Endpoint | None, list[str]]:
    try:
        parts = str(Multiaddr(text.strip())).split("/")[1:]
    except Exception:  # The library raises many kinds for text that it cannot parse.
        return None, []
    if parts[:1] == [DNSADDR]:
        return Endpoint(DNSADDR, parts[1], 0), parts[2:]
    if len(parts) < 4 or parts[0] not in _HOST_KINDS or parts[2] != "tcp":
        return None, []
    return Endpoint(parts[0], parts[1], int(parts[3])), parts[4:]
