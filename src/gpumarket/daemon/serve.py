"""Wires a node to the real network, clock, disk and API, and runs it until it is told to stop."""

import logging
import os
import random
import resource
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import trio

from gpumarket.api.app import build_app
from gpumarket.api.routes.well_known import WellKnown
from gpumarket.client.home import Home
from gpumarket.daemon.address_file import keep_until_stopped
from gpumarket.daemon.clock import SystemClock
from gpumarket.daemon.control import DaemonControl
from gpumarket.daemon.credit import grant_credit
from gpumarket.daemon.early import is_absent, open_listener, warn_of_absence
from gpumarket.daemon.garbage import sparing
from gpumarket.daemon.home_check import require_whole
from gpumarket.daemon.keyfiles import load_identity, load_token, load_webhook_secret
from gpumarket.daemon.restored import is_restored, next_generation, take_precautions
from gpumarket.daemon.saved import on_kept_port
from gpumarket.daemon.second_core import SecondCore
from gpumarket.daemon.settings import Settings
from gpumarket.daemon.start import Start, only_error
from gpumarket.jobs.trees.store import TreeStore
from gpumarket.lazy_imports import hiding
from gpumarket.machine.desktop import notify
from gpumarket.machine.image_export import export_image
from gpumarket.machine.power import NvidiaPower
from gpumarket.machine.prover.prover import CardProver
from gpumarket.machine.rig import LocalRig
from gpumarket.machine.sandbox import PodmanSandbox
from gpumarket.net.addresses import Endpoint, read_announced, read_listen, read_peer
from gpumarket.net.network import Libp2pNetwork, Options, open_network
from gpumarket.node.context import LARGE_MARKET, Context
from gpumarket.node.core.faults import Faults
from gpumarket.node.node import Node, open_node
from gpumarket.ports.hub import UNREACHABLE
from gpumarket.ports.settlement import Hook
from gpumarket.records.errors import BadInput, CannotDo, within
from gpumarket.settlement.command import CommandHook, split_command
from gpumarket.settlement.hub import HttpHubLine, look_up
from gpumarket.settlement.plugins import load_kind
from gpumarket.settlement.webhook import WebhookHook, check_url
from gpumarket.store.store import Store
from gpumarket.web.listening import bind, url_of
from gpumarket.web.server import serve_app

log = logging.getLogger(__name__)

FIRST_SYNC_WITHIN_S = 5.0
LOOK_FOR_ADDRESS_EVERY_S = 1.0


async def serve(home: Home, changes: Mapping[str, object], start: Start) -> None:
    """The caller holds the home's lock. To join another market the node is built anew, and if that fails, once more."""
    control = DaemonControl(home, start)
    await _serve_once(home, changes, start, control)
    while start.begin_again():
        try:
            await _serve_once(home, control.changes, start, control)
        except* (BadInput, CannotDo) as errors:
            if control.joining["state"] != "joining":
                raise
            control.note_failure(only_error(errors))
            log.warning("it stays in its market: %s", control.joining["error"])
            control.changes = {}
            start.again()


async def _serve_once(
    home: Home, changes: Mapping[str, object], start: Start, control: DaemonControl
) -> None:
    """Settings are saved only once they have worked."""
    start.stage("reading its settings")
    changes = dict(changes)
    require_whole(home, "node", afresh=bool(changes.pop("afresh", False)))
    saved, peers_file = _saved(home), home.path / "peers.json"
    is_joining = "operator" in changes and "peers" in changes
    if saved and changes.get("market", saved.market) != saved.market:  # A membership is of one market.
        changes = {"operator": None, "invite_code": None, **changes}
    settings, counts = Settings.load(home, changes), Counter[str]()
    if settings.private and is_joining:
        raise BadInput(
            "this node is the operator of a private market. To leave that for another, add --no-private."
        )
    _check_addresses(settings)
    hooks = _hooks(home, settings, changes)
    hub = await _pinned_hub(settings, saved, start)
    _allow_many_sockets()
    start.stage("opening node.db and its ports")
    identity = load_identity(home.path / "node.key")
    ports: dict[str, int] = {}
    faults = Faults(is_fatal=bool(os.environ.get("GPUMARKET_FAIL_FAST")))
    with (
        closing(Store(home.path / "node.db", faults.contain)) as store,
        closing(TreeStore(home.path / "trees")) as trees,
        ExitStack() as sockets,
    ):
        store.changes.record()  # Before the node wakes, and changes what it finds.
        store.outbox.renew("webhook", None if "webhook" in changes else settings.webhook)
        listeners = {}
        for name, place in (("api", settings.api), ("publish", settings.publish)):
            if place:
                has_worked = saved is not None and getattr(saved, name) == place
                listener = await open_listener(
                    f"--{name}", place, settings.ports.get(name), start, has_worked=has_worked
                )
                listeners[name], ports[name] = sockets.enter_context(listener), listener.getsockname()[1]
        urls, token = (
            {name: url_of(listener) for name, listener in listeners.items()},
            load_token(home.path / "api.token"),
        )
        if is_absent(settings.api[0]):  # This machine's own commands must reach it meanwhile.
            listeners["local"] = sockets.enter_context(await bind("127.0.0.1", 0))
        remembered = None if _is_another_market(settings, saved) else peers_file
        options = Options(
            settings.peers,
            settings.announce,
            settings.relay,
            settings.lan,
            True,
            remembered,
            settings.relay_rate,
        )
        async with open_network(identity, settings.market, options, counts) as network:
            sandbox = PodmanSandbox(home.path, identity.key, settings.image_cache_mb, settings.data_cache_mb)
            prover = CardProver()
            context = Context(
                identity=identity,
                market=settings.market,
                clock=SystemClock(),
                random=random.SystemRandom(),
                network=network,
                store=store,
                hooks=hooks,
                ask_ttl_ms=settings.ask_ttl_ms,
                hub=hub,
                sandbox=sandbox,
                job_folder=home.path / "jobs",
                rig=sockets.enter_context(closing(LocalRig(sandbox.is_job, lambda: prover.pids))),
                power=sockets.enter_context(closing(NvidiaPower())),
                operator=identity.key if settings.private else settings.operator,
                invite_code=settings.invite_code,
                grant=partial(grant_credit, home, hub.key) if hub else None,
                large_market=float("inf")
                if settings.relay or settings.private or settings.publish
                else LARGE_MARKET,
                interest=settings.interest,
                check=sockets.enter_context(closing(SecondCore())).check,
                counts=counts,
                faults=faults,
                trees=trees,
                data_cache_mb=settings.data_cache_mb,
                export_image=export_image,
                prover=prover,
            )
            start.stage("waiting for podman to clear away old jobs and run a trial job")
            async with open_node(context) as node, trio.open_nursery() as nursery:
                sockets.enter_context(sparing(node.book))
                if is_restored(home, store):
                    start.warn(take_precautions(node))
                # Only now, since a private market's door is in place.
                start.stage("connecting to its peers")
                if settings.listen:
                    has_worked = saved is not None and saved.listen == settings.listen
                    endpoint, kept = read_listen(settings.listen), settings.ports.get("listen")
                    if has_worked and (port := endpoint.port or kept) and is_absent(endpoint.host):
                        warn_of_absence(start, "--listen", endpoint.host)
                        nursery.start_soon(_listen_later, network, endpoint, kept)
                        ports["listen"] = port
                    else:
                        ports["listen"] = await _listen(network, endpoint, kept)
                await _join(node, network, is_invited=is_joining)
                settings.save(
                    home, ports, **({"hub_key": hub.key, "hub_kind": hub.kind.value} if hub else {})
                )
                next_generation(home, store)
                network.neighbours.address_book.path = peers_file
                with hiding("pydantic.v1"):  # FastAPI would import it, only to see that no route uses it.
                    app = build_app(node, urls["api"], urls.get("publish"), token, network, control)
                nursery.start_soon(app.state.staging.keep_tidy)
                nursery.start_soon(sandbox.keep_tidy)
                node.notices.watchers.append(lambda new: nursery.start_soon(notify, new.title, new.body))
                nursery.start_soon(node.watch_for_owner)
                control.note_joined()
                well_known = WellKnown(node)
                well_known.add_to(app)
                for name, listener in listeners.items():
                    nursery.start_soon(
                        serve_app, well_known.public_app() if name == "publish" else app, listener
                    )
                own_url = url_of(listeners.get("local", listeners["api"]))
                log.info("%s is up in the market %s, at %s", identity.key, settings.market, network.addrs())
                await keep_until_stopped(home.api_file, own_url, token, start)
                log.info("stopping")
                node.notices.watchers.clear()
                next_generation(home, store)
                with trio.move_on_after(4):
                    await node.wind_down()
                nursery.cancel_scope.cancel()


def _allow_many_sockets() -> None:
    """A relay, an endpoint and a seller of a replica may each have thousands."""
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual, min(16_384, most)), most))


def _check_addresses(settings: Settings) -> None:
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


def _is_another_market(settings: Settings, saved: Settings | None) -> bool:
    return saved is not None and (settings.market, settings.operator) != (saved.market, saved.operator)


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


def _saved(home: Home) -> Settings | None:
    try:
        return Settings.load(home, {})
    except BadInput:  # A setting that this very start mends.
        return None


async def _pinned_hub(settings: Settings, saved: Settings | None, start: Start) -> HttpHubLine | None:
    """The hub is asked who it is only when a setting of it is new, so that a node starts while it is down."""
    url, key, kind = settings.hub, settings.hub_key, settings.hub_kind
    if url is None:
        return None
    known_kind = saved.hub_kind if saved and (url, key) == (saved.hub, saved.hub_key) else None
    if key is None or kind is None or known_kind is None:
        start.stage(f"asking the hub at {url} for its key")
        try:
            found, terms = await look_up(url, settings.hub_ca)
        except CannotDo as error:
            if error.code != UNREACHABLE or key is None or known_kind is None:
                raise
            start.warn(f"The node starts without its hub, and keeps trying: {error}")
            return HttpHubLine(url, key, known_kind, settings.hub_ca)  # The same invite, given again.
        if key not in (None, found):
            raise CannotDo(
                "wrong_hub",
                f"the hub at {url} has the key {found}, but {key} is pinned. "
                "If you mean to change hubs, give the new key with --hub-key.",
            )
        key, kind = found, terms.kind
    return HttpHubLine(url, key, kind, settings.hub_ca)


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


async def _join(node: Node, network: Libp2pNetwork, *, is_invited: bool) -> None:
    """Wait a moment for a route and the book, so that what follows `up` finds the market."""
    await network.join()
    if (gate := node.gate) and not node.operator and is_invited:
        await gate.tried_once.wait()
        if gate.trouble and not gate.admits(node.context.identity.key):
            raise gate.trouble
    with trio.move_on_after(FIRST_SYNC_WITHIN_S):
        await network.settled()
    if network.host.get_connected_peers() and node.feed.is_following and not network.unreachable():
        with trio.move_on_after(FIRST_SYNC_WITHIN_S):
            await node.sync.caught_up.wait()
