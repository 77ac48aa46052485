"""The ports on which a node listens: for its API, its published book and its peers."""

import logging
import resource
import socket
from contextlib import ExitStack

import trio

from gpumarket.daemon.early import is_absent, open_listener, warn_of_absence
from gpumarket.daemon.saved import on_kept_port
from gpumarket.daemon.settings import Settings
from gpumarket.daemon.start import Start
from gpumarket.net.addresses import Endpoint, read_announced, read_listen, read_peer
from gpumarket.net.network import Libp2pNetwork
from gpumarket.records.errors import BadInput, CannotDo, within

log = logging.getLogger(__name__)

LOOK_FOR_ADDRESS_EVERY_S = 1.0


def check_addresses(settings: Settings) -> None:
    with within("--peer"):
        for peer in settings.peers:
            read_peer(peer)
    with within("--listen"):
        if settings.listen:
            read_listen(settings.listen)
    with within("--announce"):
        for addr in settings.announce:
            read_announced(addr)
    for flag in ("relay", "announce", "private") if settings.listen is None else ():
        if getattr(settings, flag):
            raise BadInput(f"--{flag} is for a node that others can dial, and this one has --listen none.")
    if settings.private and settings.operator:
        raise BadInput("--private starts a market, and this node has joined one. Use another --home for it.")


def allow_many_sockets() -> None:
    """A relay, an endpoint and a seller of a replica may each have thousands."""
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual, min(16_384, most)), most))


async def open_http_ports(
    settings: Settings, saved: Settings | None, start: Start, stack: ExitStack
) -> dict[str, socket.socket]:
    """By the name of their setting."""
    listeners = {}
    for name, place in (("api", settings.api), ("publish", settings.publish)):
        if place:
            has_worked = saved is not None and getattr(saved, name) == place
            listeners[name] = stack.enter_context(
                await open_listener(
                    f"--{name}", place, settings.ports.get(name), start, has_worked=has_worked
                )
            )
    return listeners


async def listen_for_peers(
    network: Libp2pNetwork, settings: Settings, saved: Settings | None, start: Start, nursery: trio.Nursery
) -> int:
    """Returns the port. At an address that has worked before, it may begin only once that appears."""
    assert settings.listen
    has_worked = saved is not None and saved.listen == settings.listen
    endpoint, kept = read_listen(settings.listen), settings.ports.get("listen")
    if has_worked and (port := endpoint.port or kept) and is_absent(endpoint.host):
        warn_of_absence(start, "--listen", endpoint.host)
        nursery.start_soon(_listen_later, network, endpoint, kept)
        return port
    return await _listen(network, endpoint, kept)


async def _listen(network: Libp2pNetwork, endpoint: Endpoint, kept: int | None) -> int:
    return await on_kept_port(endpoint.port, kept, lambda port: network.listen(endpoint._replace(port=port)))


async def _listen_later(network: Libp2pNetwork, endpoint: Endpoint, kept: int | None) -> None:
    """libp2p makes its own socket, which therefore cannot be bound ahead."""
    trouble = ""
    while True:
        await trio.sleep(LOOK_FOR_ADDRESS_EVERY_S)
        try:
            if not is_absent(endpoint.host):
                await _listen(network, endpoint, kept)
                return log.info("listening at %s", network.listening)
        except CannotDo as error:
            if trouble != (trouble := str(error)):
                log.warning("still not listening: %s", error)
