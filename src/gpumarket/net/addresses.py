"""Multiaddrs and peer ids, in the terms that the rest of the node uses."""

import ipaddress
import socket
from typing import NamedTuple

import psutil
from libp2p.peer.id import ID
from multiaddr import Multiaddr

from gpumarket.records.errors import BadInput, quoted
from gpumarket.records.keys import KEY_PREFIX, key_bytes

# An Ed25519 peer id is the identity multihash of the key's protobuf, so it holds the key itself.
_ED25519_ID_PREFIX = bytes.fromhex("002408011220")
_HOST_KINDS = ("ip4", "ip6", "dns", "dns4", "dns6")


class Endpoint(NamedTuple):
    kind: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"/{self.kind}/{self.host}/tcp/{self.port}"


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


def read_peer(text: str) -> tuple[Endpoint, str]:
    """Where a peer is, and its key."""
    endpoint, rest = _split(text)
    key = None
    if endpoint and len(rest) == 2 and rest[0] == "p2p":
        key = key_of(ID.from_base58(rest[1]))
    if endpoint is None or key is None:
        raise BadInput(
            f"{quoted(text)} is not a peer's address, such as /ip4/192.0.2.1/tcp/4001/p2p/12D3KooW... "
            "`gpumarket status` on that node shows it."
        )
    return endpoint, key


def reachable_at(endpoint: Endpoint) -> list[Endpoint]:
    """A wildcard cannot be dialled, so it stands for each address of this machine, loopback last."""
    if not ipaddress.ip_address(endpoint.host).is_unspecified:
        return [endpoint]
    family = socket.AF_INET if endpoint.kind == "ip4" else socket.AF_INET6
    found = [nic.address for nics in psutil.net_if_addrs().values() for nic in nics if nic.family == family]
    ips = {ip for ip in map(ipaddress.ip_address, found) if not ip.is_link_local}
    ordered = sorted(ips, key=lambda ip: (ip.is_loopback, not ip.is_global, ip.packed))
    return [endpoint._replace(host=str(ip)) for ip in ordered]


def _split(text: str) -> tuple[Endpoint | None, list[str]]:
    try:
        parts = str(Multiaddr(text.strip())).split("/")[1:]
    except Exception:  # The library raises many kinds for text that it cannot parse.
        return None, []
    if len(parts) < 4 or parts[0] not in _HOST_KINDS or parts[2] != "tcp":
        return None, []
    return Endpoint(parts[0], parts[1], int(parts[3])), parts[4:]
