"""Wires a hub to the real clock, disk, chain and HTTP, and runs it until it is told to stop."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from gpumarket.client.home import Home
from gpumarket.daemon import hub_database
from gpumarket.daemon.address_file import keep_until_stopped
from gpumarket.daemon.clock import SystemClock
from gpumarket.daemon.early import open_listener
from gpumarket.daemon.home_check import (
    is_lost,
    read_generation,
    require_current_ledger,
    require_unmoved,
    require_whole,
    write_generation,
)
from gpumarket.daemon.hub_settings import HubSettings
from gpumarket.daemon.keyfiles import load_identity, load_token, load_webhook_secret
from gpumarket.daemon.start import Start
from gpumarket.hub.address_limits import AddressLimits, key_limit
from gpumarket.hub.books import HOOK, Books, require_same_money
from gpumarket.hub.database import Sqlite
from gpumarket.hub.hub import Hub
from gpumarket.hub.routes import operator_app, public_app
from gpumarket.ports.chain import Chain
from gpumarket.ports.clock import Clock
from gpumarket.ports.hub import KEPT_OPEN_S
from gpumarket.records.errors import BadInput, CannotDo, within
from gpumarket.settlement.evm_key import load_account
from gpumarket.settlement.webhook import WebhookHook
from gpumarket.store.outbox import OutboxRows
from gpumarket.web.listening import bind, url_of
from gpumarket.web.server import load_certificate, serve_app

if TYPE_CHECKING:
    from gpumarket.hub.postgres.database import Postgres

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 800  # With the usual limit of 1,024 descriptors, this leaves room for the rest.
RECONCILE_WITHIN_S = 15


async def serve(home: Home, changes: Mapping[str, object], start: Start) -> None:
    """The caller holds the hub's lock. Settings are saved only once they have worked."""
    start.stage("reading its settings")
    changes = dict(changes)
    require_unmoved(home, "hub")
    if not is_lost(home.path / "hub.db") and is_lost(home.path / "hub.key"):
        raise BadInput(
            f"{home.path} has a hub's ledger, but not its hub.key. Copy that back from a backup. To start a new hub "
            "on purpose, with no balances, move hub.db away and run `gpumarket hub up --afresh`.",
            "home_damaged",
        )
    afresh, where = bool(changes.pop("afresh", False)), hub_database.database_of(home, changes)
    require_whole(home, "hub", afresh=afresh, is_elsewhere=where is not None)
    if where is None:
        require_current_ledger(home)
        return await _serve(home, HubSettings.load(home, changes), changes, start)

    async def on_postgres() -> None:
        settings, warnings = hub_database.prepare(home, shared, changes, afresh=afresh)
        for warning in warnings:
            start.warn(warning)
        await _serve(home, settings, changes, start, shared)

    start.stage("opening its database")
    changes["database"] = where.url
    with hub_database.opened(where, is_serving=True) as shared:
        return await shared.run(on_postgres)


async def _serve(
    home: Home,
    settings: HubSettings,
    changes: Mapping[str, object],
    start: Start,
    shared: "Postgres | None" = None,
) -> None:
    clock: Clock = SystemClock()
    tls = load_certificate(settings.tls_cert, settings.tls_key) if settings.tls_cert else None
    chain, token = await _chain(settings, changes, start)
    vault = chain.vault if chain else None
    identity, operator_token = load_identity(home.path / "hub.key"), load_token(home.path / "hub.token")
    hook = None
    if settings.webhook:
        hook = WebhookHook(settings.webhook, load_webhook_secret(home.path / "hub-webhook.secret"), clock)
    start.stage("opening its ports" + " and hub.db" * (not shared))
    kept, has_worked = settings.ports.get("api"), _has_worked(home, settings)
    with (
        await open_listener("--api", settings.api, kept, start, has_worked=has_worked) as public,
        await bind("127.0.0.1", 0) as private,
        closing(shared or Sqlite(home.path / "hub.db")) as sql,
        ExitStack() as stack,
    ):
        team = None
        if shared:
            from gpumarket.hub.postgres.team import Team

            # Before its settings can replace the database's.
            require_same_money(hub_database.facts_in(shared).get("money"), vault)
            team = stack.enter_context(
                closing(Team(shared, clock, partial(hub_database.join, home, shared, settings)))
            )
            clock = team.clock
        url = settings.terms.base or url_of(public, "https" if tls else "http")
        terms = replace(settings.terms, base=url, vault=vault)
        OutboxRows(sql).renew(HOOK, None if "webhook" in changes else settings.webhook)
        hub = Hub(Books(sql, identity, clock, terms, hook, key_limit(settings.rate_limit)), chain)
        limits = AddressLimits(clock, settings.rate_limit, settings.proxies)
        if shared:
            hub_database.save_password(home, shared.where)
        settings.save(home, public.getsockname()[1], token)
        if not read_generation(home, "hub"):
            write_generation(home, "hub", 1)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve_app, public_app(hub, limits), public, tls, MAX_CONNECTIONS, KEPT_OPEN_S)
            nursery.start_soon(serve_app, operator_app(hub, url, operator_token, team), private)
            nursery.start_soon(sql.run, partial(team.run, hub) if team else hub.run)
            if team:
                await clock.sleep(RECONCILE_WITHIN_S * 1000, team.has_looked)
            elif hub.treasury:
                start.stage("comparing its books with the chain")
                await clock.sleep(RECONCILE_WITHIN_S * 1000, hub.treasury.looked)
            log.info("the %s hub %s is up at %s", terms.kind, identity.key, url)
            await keep_until_stopped(home.hub_file, url_of(private), operator_token, start)
            log.info("stopping")
            nursery.cancel_scope.cancel()


def _has_worked(home: Home, settings: HubSettings) -> bool:
    try:
        return HubSettings.load(home, {}).api == settings.api
    except BadInput:  # A setting that this very start mends.
        return False


async def _chain(
    settings: HubSettings, changes: Mapping[str, object], start: Start
) -> tuple[Chain | None, Mapping[str, str]]:
    """The chain is asked about the token only when either is named, so that holds go on while it is down."""
    if not (settings.rpc and settings.token and settings.gas_key):
        return None, {}
    with within("--gas-key"):
        account = load_account(Path(settings.gas_key))
    from gpumarket.hub.evm import Erc20, EvmChain, look_up_token

    if settings.chain.get("address") == settings.token and "rpc" not in changes:
        token = Erc20(**settings.chain)
    else:
        start.stage("asking the chain about the token")
        try:
            token = await look_up_token(settings.rpc, settings.token)
        except CannotDo as error:
            raise CannotDo(error.code, f"--rpc: {error}") from None
    return EvmChain(settings.rpc, token, account, settings.confirmations), token._asdict()
