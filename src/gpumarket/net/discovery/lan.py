"""Finding peers on the local network by mDNS. libp2p's own service probes a public address, and names no market."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress

import trio
from zeroconf import IPVersion, ServiceBrowser, ServiceInfo, ServiceStateChange, Zeroconf

from gpumarket.net.addresses import Route, routes_in
from gpumarket.net.discovery.address_book import Entry
from gpumarket.net.zones import Zone, Zones, scope_of

log = logging.getLogger(__name__)

SERVICE = "_gpumarket._tcp.local."

_LOOK_EVERY_S = 2.0
_MOST_ADDRS = 4
_MOST_SERVICES = 256


async def share_the_lan(
    market: str, zones: Zones, own: Callable[[], list[Route]], hear_of: Callable[[Entry], None]
) -> None:
    """It starts afresh whenever this machine's addresses change."""
    while True:
        before = (zones.own, own())
        try:
            beacon = await trio.to_thread.run_sync(_Beacon, market, before[1])
        except Exception as error:  # Such as having no network at all.
            log.warning("peers on the LAN cannot be looked for: %r", error)
            beacon = None
        try:
            while (zones.own, own()) == before:
                for entry in await trio.to_thread.run_sync(beacon.others) if beacon else ():
                    hear_of(entry)
                await trio.sleep(_LOOK_EVERY_S)
        finally:
            if beacon:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(beacon.close)


class _Beacon:
    def __init__(self, market: str, own: list[Route]) -> None:
        self._market = market
        self._own = [r for r in own if r.endpoint.kind == "ip4" and scope_of(r.endpoint.host) >= Zone.LAN]
        self._names: dict[str, None] = {}
        self._zeroconf = Zeroconf(ip_version=IPVersion.V4Only)
        ServiceBrowser(self._zeroconf, SERVICE, handlers=[self._notice])
        if self._own:
            name = hashlib.sha256(self._own[0].key.encode()).hexdigest()[:32]
            texts = {f"dnsaddr{n}": str(route) for n, route in enumerate(self._own[:_MOST_ADDRS])}
            service = ServiceInfo(
                SERVICE,
                f"{name}.{SERVICE}",
                self._own[0].endpoint.port,
                properties={"market": market, **texts},
                parsed_addresses=[route.endpoint.host for route in self._own],
                server=f"{name}.local.",
            )
            self._zeroconf.register_service(service, cooperating_responders=True)

    def others(self) -> list[Entry]:
        found = []
        for name in [*self._names]:
            with suppress(Exception):  # Anyone on the LAN can say anything.
                (service := ServiceInfo(SERVICE, name)).load_from_cache(self._zeroconf)
                said = service.decoded_properties
                routes = routes_in(said.get(f"dnsaddr{n}") or "" for n in range(_MOST_ADDRS))
                if said.get("market") == self._market and routes and routes[0] not in self._own:
                    found.append(Entry([r for r in routes if r.key == routes[0].key and not r.relay]))
        return [entry for entry in found if entry.routes]

    def close(self) -> None:
        self._zeroconf.close()

    def _notice(self, name: str, state_change: ServiceStateChange, **_: object) -> None:
        if state_change is ServiceStateChange.Removed:
            self._names.pop(name, None)
        elif len(self._names) < _MOST_SERVICES:
            self._names[name] = None
