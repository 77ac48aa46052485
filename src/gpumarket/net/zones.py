"""How far from this machine an address is, and which addresses strangers may make it dial."""

import ipaddress
import socket
from collections.abc import Iterable
from enum import IntEnum
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface

import psutil
import trio

from gpumarket.net.addresses import Endpoint, endpoint_at

_ADDRESS_GROUPS = 0x10 | 0x100  # RTMGRP_IPV4_IFADDR and RTMGRP_IPV6_IFADDR.
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_FAMILIES = {"ip4": socket.AF_INET, "dns4": socket.AF_INET, "ip6": socket.AF_INET6, "dns6": socket.AF_INET6}


class Zone(IntEnum):
    NOWHERE = 0  # Such as multicast, and link-local, where clouds keep their metadata.
    MACHINE = 1
    LAN = 2
    INTERNET = 3


def scope_of(host: str) -> Zone:
    """From how far away an address could be dialled, whoever has it. A name counts as public."""
    try:
        ip = _unwrapped(host)
    except ValueError:
        return Zone.MACHINE if host == "localhost" else Zone.INTERNET
    if ip.is_loopback:
        return Zone.MACHINE
    if ip.is_unspecified or ip.is_multicast or ip.is_link_local or ip.is_reserved:
        return Zone.NOWHERE
    return Zone.INTERNET if ip.is_global else Zone.LAN


def widest(endpoints: Iterable[Endpoint]) -> Zone:
    return max((scope_of(endpoint.host) for endpoint in endpoints), default=Zone.NOWHERE)


def interfaces() -> frozenset[IPv4Interface | IPv6Interface]:
    return frozenset(
        ipaddress.ip_interface(
            (nic.address.partition("%")[0], int(ipaddress.ip_address(nic.netmask)).bit_count())
        )
        for nics in psutil.net_if_addrs().values()
        for nic in nics
        if nic.family in (socket.AF_INET, socket.AF_INET6) and nic.netmask
    )


class AddressNews:
    """Whether `interfaces` may have changed, which is far cheaper to ask than it is."""

    def __init__(self) -> None:
        self._kernel: socket.socket | None = None

    def has_any(self) -> bool:
        """Since the last time that it was asked."""
        has_any = self._kernel is None
        try:
            if self._kernel is None:
                self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
                self._kernel.bind((0, _ADDRESS_GROUPS))
            while self._kernel.recv(1):
                has_any = True
        except BlockingIOError:
            return has_any
        except OSError:  # Such as having missed some.
            self.close()
        return True

    def close(self) -> None:
        if self._kernel:
            self._kernel.close()
        self._kernel = None


async def resolve(endpoint: Endpoint) -> list[Endpoint]:
    if endpoint.kind in ("ip4", "ip6"):
        return [endpoint]
    family = _FAMILIES.get(endpoint.kind, socket.AF_UNSPEC)
    found = await trio.socket.getaddrinfo(endpoint.host, endpoint.port, family, socket.SOCK_STREAM)
    return list(dict.fromkeys(endpoint_at(each[4]) for each in found))[:4]


class Zones:
    """The internet may always be dialled. A nearer zone only once the user has named an address in it."""

    def __init__(self) -> None:
        self.allowed = {Zone.INTERNET}
        self.own = interfaces()
        self._is_own_lan_address_allowed = False

    def zone_of(self, host: str) -> Zone:
        """A public address is near all the same if this machine has it, or is on its network."""
        ip, scope = _unwrapped(host), scope_of(host)
        if scope >= Zone.LAN and any(ip == each.ip for each in self.own):
            return Zone.MACHINE
        return Zone.LAN if scope is Zone.INTERNET and any(ip in each.network for each in self.own) else scope

    def note_named(self, host: str) -> None:
        self.allowed |= {self.zone_of(host), scope_of(host)} - {Zone.NOWHERE}

    def allow_lan(self) -> None:
        """With this machine's own address there, which a second node on it would have. Not loopback."""
        self.allowed.add(Zone.LAN)
        self._is_own_lan_address_allowed = True

    def obstacle(self, host: str) -> str | None:
        zone = self.zone_of(host)
        if zone in self.allowed or (self._is_own_lan_address_allowed and scope_of(host) is Zone.LAN):
            return None
        if zone is Zone.NOWHERE:
            return "no node can be there"
        where = "on this machine" if zone is Zone.MACHINE else "on a LAN"
        return f"it is {where}, and no --peer or invite of yours is"


def _unwrapped(host: str) -> IPv4Address | IPv6Address:
    ip = ipaddress.ip_address(host)
    if isinstance(ip, IPv6Address):
        return ip.ipv4_mapped or ip.sixtofour or (IPv4Address(int(ip) % 2**32) if ip in _NAT64 else ip)
    return ip
