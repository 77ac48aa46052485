"""Wires a node to the real network, clock, disk and API, and runs it until it is told to stop."""

import json
import logging
import random
import signal
import socket
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio

from gpumarket.api.app import build_app
from gpumarket.api.well_known import WellKnown
from gpumarket.client.home import Home, write_private
from gpumarket.daemon.clock import SystemClock
from gpumarket.daemon.keyfiles import load_identity, load_token, load_webhook_secret
from gpumarket.daemon.settings import Settings
from gpumarket.net.addresses import read_listen, read_peer
from gpumarket.net.network import Libp2pNetwork, open_network
from gpumarket.node.node import Node, open_node
from gpumarket.node.world import World
from gpumarket.ports.settlement import Hook
from gpumarket.records.errors import CannotDo, within
from gpumarket.settlement.command import CommandHook, split_command
from gpumarket.settlement.plugins import load_kind
from gpumarket.settlement.webhook import WebhookHook, check_url
from gpumarket.store.store import Store
from gpumarket.web.server import bind, serve_app, url_of

log = logging.getLogger(__name__)

T = TypeVar("T")

FIRST_SYNC_WITHIN_S = 3.0


async def serve_node(home: Home, changes: Mapping[str, object], on_ready: Callable[[], None]) -> None:
    """The caller holds the home's lock. Settings are saved only once they have worked."""
    settings, counts = Settings.load(home, changes), Counter[str]()
    _check_addresses(settings)
    hooks = _hooks(home, settings, changes)
    identity = load_identity(home.path / "node.key")
    ports: dict[str, int] = {}
    with (
        trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals,
        closing(Store(home.path / "node.db")) as store,
        ExitStack() as sockets,
    ):
        listeners = {}
        for name, place in (("api", settings.api), ("publish", settings.publish)):
            if place:
                listener = await _on_kept_port(name, place[1], settings, partial(_bind, place[0]))
                listeners[name], ports[name] = sockets.enter_context(listener), listener.getsockname()[1]
        urls, token = {name: url_of(listener) for name, listener in listeners.items()}, load_token(home)
        async with open_network(identity, settings.market, settings.peers, counts) as network:
            if settings.listen:
                ports["listen"] = await _listen(network, settings.listen, settings)
            settings.save(home, ports)
            world = World(
                identity=identity,
                market=settings.market,
                clock=SystemClock(),
                random=random.SystemRandom(),
                network=network,
                store=store,
                hooks=hooks,
                ask_ttl_ms=settings.ask_ttl_ms,
                counts=counts,
            )
            async with open_node(world) as node, trio.open_nursery() as nursery:
                app = build_app(node, urls["api"], urls.get("publish"), token, lambda: network.dialer.trouble)
                well_known = WellKnown(node)
                well_known.add_to(app)
                for name, listener in listeners.items():
                    nursery.start_soon(serve_app, app if name == "api" else well_known.public_app(), listener)
                await _join(node, network, settings)
                write_private(home.api_file, json.dumps({"url": urls["api"], "token": token}).encode())
                log.info("%s is up in the market %s, at %s", identity.key, settings.market, network.addrs())
                on_ready()
                await anext(signals)
                log.info("stopping")
                home.api_file.unlink(missing_ok=True)
                with trio.move_on_after(2):
                    await node.wind_down()
                nursery.cancel_scope.cancel()


def _check_addresses(settings: Settings) -> None:
    with within("--peer"):
        for peer in settings.peers:
            read_peer(peer)
    with within("--listen"):
        if settings.listen:
            read_listen(settings.listen)


def _hooks(home: Home, settings: Settings, changes: Mapping[str, object]) -> dict[str, Hook]:
    hooks: dict[str, Hook] = {}
    if settings.hook:
        folder = Path(settings.hook_folder)
        # A saved program that has gone missing must not keep the node, and its leases, from coming back.
        if "hook" in changes:
            with within("--hook"):
                split_command(settings.hook, folder)
        hooks["command"] = CommandHook(settings.hook, folder)
    if settings.webhook:
        with within("--webhook"):
            url = check_url(settings.webhook)
        hooks["webhook"] = WebhookHook(url, load_webhook_secret(home.path / "webhook.secret"), SystemClock())
    with within("--settle"):
        return hooks | dict(load_kind(setting, home.path) for setting in settings.settle)


async def _bind(host: str, port: int) -> socket.socket:
    return bind(host, port)


async def _listen(network: Libp2pNetwork, text: str, settings: Settings) -> int:
    endpoint = read_listen(text)
    return await _on_kept_port(
        "listen", endpoint.port, settings, lambda port: network.listen(endpoint._replace(port=port))
    )


async def _on_kept_port(name: str, port: int, settings: Settings, take: Callable[[int], Awaitable[T]]) -> T:
    """Port 0 means the one that was picked last time, so that peers find the node again, or else any."""
    if port == 0 and name in settings.ports:
        try:
            return await take(settings.ports[name])
        except CannotDo as error:
            log.warning("picking a new port: %s", error)
    return await take(port)


async def _join(node: Node, network: Libp2pNetwork, settings: Settings) -> None:
    """Wait a moment for the book, so that a search right after `up` finds the market."""
    await network.join()
    if network.host.get_connected_peers() and settings.peers:
        with trio.move_on_after(FIRST_SYNC_WITHIN_S):
            await node.sync.done_once.wait()
