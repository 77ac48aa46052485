"""Starts all that a private market needs on its operator's server, and can do so again."""

import ipaddress
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from gpumarket.client.home import Daemon, Home
from gpumarket.daemon import service
from gpumarket.daemon.home_check import has_database
from gpumarket.daemon.hub_settings import HubSettings
from gpumarket.daemon.launch import Launch, stop_daemon
from gpumarket.daemon.lock import holder
from gpumarket.daemon.settings import Settings
from gpumarket.market.ask import read_market
from gpumarket.records.errors import BadInput, CannotDo, cannot_listen, quoted, within
from gpumarket.settlement.hub import read_hub_url

NODE_PORT = 4001
HUB_PORT = 7402

Changes = dict[str, object]


@dataclass(frozen=True)
class Place:
    """Where the market is. What is None stays as it was saved."""

    host: str | None
    port: int | None
    hub_port: int | None
    hub_url: str | None
    bind: str | None

    @classmethod
    def read(
        cls, host: str | None, port: int | None, hub_port: int | None, hub_url: str | None, bind: str | None
    ) -> Self:
        with within("--address"):
            host = None if host is None else read_host(host)
        with within("--hub-url"):
            hub_url = None if hub_url is None else read_hub_url(hub_url)
        if bind is not None and not _ip(bind):
            raise BadInput(f"--bind: {quoted(bind)} is not an IP address.")
        return cls(host, port, hub_port, hub_url, bind)


class Started(NamedTuple):
    ports: tuple[int, int]
    units: list[Path]
    at_boot: bool
    warnings: list[str]


def start(home: Home, name: str | None, place: Place, *, with_services: bool) -> Started:
    """A daemon that already runs with these settings is left alone."""
    node, hub = Settings.load(home, {}), HubSettings.load(home, {})
    market = _market_of(home, node, name)
    for_hub, for_node, ports = _settings(node, hub, place)
    for_node |= {"market": market, "relay": True, "private": True}
    warnings: list[str] = []
    changed = [
        restart(home, "hub", for_hub, hub.written, warnings),
        restart(home, "node", for_node, node.written, warnings),
    ]
    units = [service.unit_path(home, daemon) for daemon in ("hub", "node")]
    if not (with_services or any(path.exists() for path in units)):
        return Started(ports, [], False, warnings)
    try:
        own = [unit for unit in service.installed_units() if unit.path in units]
        if any(changed) or len(own) < len(units) or not all(map(service.is_active, own)):
            service.install(home)
    except CannotDo as error:
        if error.code != "no_systemd":
            raise
        return Started(
            ports, [], False, [*warnings, f"It runs now, but will not start with the machine: {error}"]
        )
    if not (at_boot := service.linger()):
        warnings.append("It stops when you log out, until you run: sudo loginctl enable-linger $USER")
    return Started(ports, units, at_boot, warnings)


def restart(
    home: Home, daemon: Daemon, changes: Changes, saved: Mapping[str, object], warnings: list[str]
) -> bool:
    """Whether it had to. If the changes do not work, a daemon that was running is brought back as it was."""
    was_running = holder(home.path, daemon)
    if was_running and all(saved.get(key) == value for key, value in changes.items()):
        return False
    if was_running:
        stop_daemon(home, daemon)
    try:
        warnings += Launch(home, changes, daemon).wait_until_ready()
    except (BadInput, CannotDo):
        if was_running:
            with suppress(BadInput, CannotDo):
                Launch(home, {}, daemon).wait_until_ready()
        raise
    return True


def read_host(text: str) -> str:
    host = text.strip().lower().strip("[]").rstrip(".")
    ip, label = _ip(host), "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
    is_name = re.fullmatch(rf"{label}(\.{label})*", host) and not host.rpartition(".")[2].isdigit()
    if ip.is_unspecified if ip else not is_name:
        raise BadInput(
            f"{quoted(text)} is not a name or an IP address that others can reach, such as club.example. "
            "Give it with no http:// and no port."
        )
    return str(ip or host)


def multiaddr_of(host: str, port: int) -> str:
    return f"/{f'ip{ip.version}' if (ip := _ip(host)) else 'dns'}/{host}/tcp/{port}"


def port_of(node: Settings) -> int | None:
    """On which it has listened."""
    return node.ports.get("listen")


def _market_of(home: Home, node: Settings, name: str | None) -> str:
    name = None if name is None else read_market(name.strip().lower())
    if node.hub and not has_database(home, "hub"):
        raise BadInput(
            f"the node in {home.path} uses a hub elsewhere. Start it with `gpumarket up`, or give a new --home."
        )
    if node.private and name in (None, node.market):
        return node.market
    if node.private or node.operator or node.peers or (node.relay and node.ports):
        raise BadInput(
            f"{home.path} is in the market {node.market} already. Start another with another --home."
        )
    if name is None:
        raise BadInput("name the market, as in: gpumarket market start club --address club.example")
    return name


def _settings(node: Settings, hub: HubSettings, place: Place) -> tuple[Changes, Changes, tuple[int, int]]:
    """For the hub and for the node, and their ports."""
    old_host = node.announce[0].split("/")[2] if node.private and node.announce else None
    if not (host := place.host or old_host):
        raise BadInput("give --address: the name or the IP address at which members reach this machine.")
    old_bind = node.listen.split("/")[2] if node.listen and host == old_host else None
    ip = _ip(host)
    usual = host if ip and ip.is_loopback else "::" if ip and ip.version == 6 else "0.0.0.0"
    bind = place.bind or old_bind or ("127.0.0.1" if host == "localhost" else usual)
    old_port, old_hub_port = port_of(node) if node.private else None, hub.ports.get("api")
    port = _chosen(place.port, old_port, NODE_PORT, bind)
    hub_port = _chosen(place.hub_port, old_hub_port, HUB_PORT, bind)
    if port == hub_port:
        raise BadInput(f"the node and the hub each need a port, and both have {port}.")
    scheme, is_same = "https" if hub.tls_cert else "http", (host, hub_port) == (old_host, old_hub_port)
    url = place.hub_url or (hub.terms.base if is_same else "") or f"{scheme}://{_bracketed(host)}:{hub_port}"
    # An address that was announced ahead of a move stays, for as long as the market is where it was.
    announce = [*node.announce] if (host, port) == (old_host, old_port) else [multiaddr_of(host, port)]
    hub_bind = hub.api[0] if is_same and not place.bind else bind
    for_hub: Changes = {"api": f"{_bracketed(hub_bind)}:{hub_port}", "url": url}
    return for_hub, {"listen": multiaddr_of(bind, port), "announce": announce, "hub": url}, (port, hub_port)


def _chosen(given: int | None, saved: int | None, usual: int, bind: str) -> int:
    """Port 0 is any, which is picked here, since the addresses that are given out must have it."""
    if given != 0 or saved:
        return given or saved or usual
    try:
        with socket.create_server(
            (bind, 0), family=socket.AF_INET6 if ":" in bind else socket.AF_INET
        ) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise cannot_listen(bind, error) from None


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None
