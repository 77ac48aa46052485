"""Wires a node to the real network, clock, disk and API, and runs it until it is told to stop."""

import logging
import os
import random
import socket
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
from gpumarket.daemon.early import is_absent
from gpumarket.daemon.garbage import sparing
from gpumarket.daemon.home_check import require_whole
from gpumarket.daemon.keyfiles import load_identity, load_token
from gpumarket.daemon.node_ports import allow_many_sockets, check_addresses, listen_for_peers, open_http_ports
from gpumarket.daemon.node_settlement import hooks_of, pinned_hub
from gpumarket.daemon.restored import is_restored, next_generation, take_precautions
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
from gpumarket.net.network import Libp2pNetwork, Options, open_network
from gpumarket.node.context import LARGE_MARKET, Context
from gpumarket.node.core.faults import Faults
from gpumarket.node.node import Node, open_node
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.store.store import Store
from gpumarket.web.listening import bind, url_of
from gpumarket.web.server import serve_app

log = logging.getLogger(__name__)

FIRST_SYNC_WITHIN_S = 5.0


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
    settings, counts = _changed(home, saved, changes), Counter[str]()
    hooks, hub = hooks_of(home, settings, changes), await pinned_hub(settings, saved, start)
    allow_many_sockets()
    start.stage("opening node.db and its ports")
    identity = load_identity(home.path / "node.key")
    faults = Faults(is_fatal=bool(os.environ.get("GPUMARKET_FAIL_FAST")))
    with (
        closing(Store(home.path / "node.db", faults.contain)) as store,
        closing(TreeStore(home.path / "trees")) as trees,
        ExitStack() as stack,
    ):
        store.changes.record()  # Before the node wakes, and changes what it finds.
        store.outbox.renew("webhook", None if "webhook" in changes else settings.webhook)
        listeners = await open_http_ports(settings, saved, start, stack)
        ports = {name: listener.getsockname()[1] for name, listener in listeners.items()}
        token = load_token(home.path / "api.token")
        if is_absent(settings.api[0]):  # This machine's own commands must reach it meanwhile.
            listeners["local"] = stack.enter_context(await bind("127.0.0.1", 0))
        options = _network_options(settings, None if _is_another_market(settings, saved) else peers_file)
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
                rig=stack.enter_context(closing(LocalRig(sandbox.is_job, lambda: prover.pids))),
                power=stack.enter_context(closing(NvidiaPower())),
                operator=identity.key if settings.private else settings.operator,
                invite_code=settings.invite_code,
                grant=partial(grant_credit, home, hub.key) if hub else None,
                large_market=float("inf") if settings.keeps_the_book_for_others else LARGE_MARKET,
                interest=settings.interest,
                check=stack.enter_context(closing(SecondCore())).check,
                counts=counts,
                faults=faults,
                trees=trees,
                data_cache_mb=settings.data_cache_mb,
                export_image=export_image,
                prover=prover,
            )
            start.stage("waiting for podman to clear away old jobs and run a trial job")
            async with open_node(context) as node, trio.open_nursery() as nursery:
                stack.enter_context(sparing(node.book))
                if is_restored(home, store):
                    start.warn(take_precautions(node))
                # Only now, since a private market's door is in place.
                start.stage("connecting to its peers")
                if settings.listen:
                    ports["listen"] = await listen_for_peers(network, settings, saved, start, nursery)
                await _join(node, network, is_invited=_is_invited(changes))
                pinned = {"hub_key": hub.key, "hub_kind": hub.kind.value} if hub else {}
                settings.save(home, ports, **pinned)
                next_generation(home, store)
                network.neighbours.address_book.path = peers_file
                _serve_http(node, network, control, listeners, token, nursery)
                nursery.start_soon(sandbox.keep_tidy)
                node.notices.watchers.append(lambda new: nursery.start_soon(notify, new.title, new.body))
                nursery.start_soon(node.watch_for_owner)
                control.note_joined()
                own_url = url_of(listeners.get("local", listeners["api"]))
                log.info("%s is up in the market %s, at %s", identity.key, settings.market, network.addrs())
                await keep_until_stopped(home.api_file, own_url, token, start)
                log.info("stopping")
                node.notices.watchers.clear()
                next_generation(home, store)
                with trio.move_on_after(4):
                    await node.wind_down()
                nursery.cancel_scope.cancel()


def _changed(home: Home, saved: Settings | None, changes: Mapping[str, object]) -> Settings:
    is_invited = _is_invited(changes)
    if saved and changes.get("market", saved.market) != saved.market:  # A membership is of one market.
        changes = {"operator": None, "invite_code": None, **changes}
    settings = Settings.load(home, changes)
    if settings.private and is_invited:
        raise BadInput(
            "this node is the operator of a private market. To leave that for another, add --no-private."
        )
    check_addresses(settings)
    return settings


def _is_invited(changes: Mapping[str, object]) -> bool:
    return "operator" in changes and "peers" in changes


def _network_options(settings: Settings, peers_file: Path | None) -> Options:
    return Options(
        settings.peers, settings.announce, settings.relay, settings.lan, True, peers_file, settings.relay_rate
    )


def _serve_http(
    node: Node,
    network: Libp2pNetwork,
    control: DaemonControl,
    listeners: Mapping[str, socket.socket],
    token: str,
    nursery: trio.Nursery,
) -> None:
    urls = {name: url_of(listener) for name, listener in listeners.items()}
    with hiding("pydantic.v1"):  # FastAPI would import it, only to see that no route uses it.
        app = build_app(node, urls["api"], urls.get("publish"), token, network, control)
    nursery.start_soon(app.state.staging.keep_tidy)
    well_known = WellKnown(node)
    well_known.add_to(app)
    for name, listener in listeners.items():
        nursery.start_soon(serve_app, well_known.public_app() if name == "publish" else app, listener)


def _is_another_market(settings: Settings, saved: Settings | None) -> bool:
    return saved is not None and (settings.market, settings.operator) != (saved.market, saved.operator)


def _saved(home: Home) -> Settings | None:
    try:
        return Settings.load(home, {})
    except BadInput:  # A setting that this very start mends.
        return None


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
