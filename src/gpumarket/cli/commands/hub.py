"""Commands for whoever runs a hub."""

import os
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpumarket.cli.actions.daemons import start, stop
from gpumarket.cli.commands.backups import Backup, NewFolder, copy_out, put_back
from gpumarket.cli.commands.cash_outs import cash_outs, paid, refuse
from gpumarket.cli.display.money import print_hub
from gpumarket.cli.display.names import party
from gpumarket.cli.display.output import advise, counted, print_json, print_pairs, print_result, say, usd
from gpumarket.cli.options.common import (
    Afresh,
    AsJson,
    Foreground,
    Ref,
    absolute,
    exact_usd,
    given,
    home_of,
    removable,
    text_option,
)
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.money import format_usd
from gpumarket.schema.money import GrantJson

if TYPE_CHECKING:
    from gpumarket.client.hub_client import HubClient

hub = typer.Typer(
    no_args_is_help=True,
    help="Run a hub, which holds buyers' money and pays sellers.\n\nExample: gpumarket hub up",
)

_MOST_PROBLEMS = 20

_Key = Annotated[
    str,
    typer.Argument(metavar="MEMBER", help="A member's name, or any node's whole key.", show_default=False),
]


def _client_of(context: typer.Context) -> "HubClient":
    from gpumarket.client.hub_client import HubClient

    return HubClient.of(home_of(context))


def _usdc(name: str, metavar: str, about: str) -> Any:
    return text_option(name, metavar, about, "A USDC hub")


@hub.command()
def up(
    context: typer.Context,
    api: Annotated[
        str | None, text_option("--api", "HOST:PORT", "Where it listens. Default: loopback.")
    ] = None,
    url: Annotated[
        str | None, text_option("--url", "URL", "Where nodes reach it, as behind a proxy.")
    ] = None,
    name: Annotated[str | None, text_option("--name", "TEXT", "The name in its signed record.")] = None,
    fee_bps: Annotated[int | None, text_option("--fee-bps", "N", "Its fee: 100 is 1%. Default: 0.")] = None,
    hold: Annotated[
        str | None, text_option("--hold", "DURATION", "The rent to hold ahead. Default: 1h.")
    ] = None,
    redeem_every: Annotated[
        str | None,
        text_option(
            "--redeem-every", "DURATION", "Ask sellers to redeem this seldom. Default: each voucher."
        ),
    ] = None,
    rate_limit: Annotated[
        int | None, text_option("--rate-limit", "N", "Requests a second from one address. Default: 100.")
    ] = None,
    proxy: Annotated[
        list[str] | None, text_option("--proxy", "ADDRESS", "Believe its X-Forwarded-For. Repeatable.")
    ] = None,
    cash_out: Annotated[
        str | None, text_option("--cash-out", "WHAT", "Credit that may be withdrawn: earned, all or none.")
    ] = None,
    database: Annotated[
        str | None,
        text_option("--database", "URL", "Keep its books in PostgreSQL, as postgresql://USER@HOST/NAME."),
    ] = None,
    webhook: Annotated[str | None, text_option("--webhook", "URL", "Post each event here, signed.")] = None,
    tls_cert: Annotated[
        str | None, text_option("--tls-cert", "FILE", "Serve HTTPS with this certificate.")
    ] = None,
    tls_key: Annotated[
        str | None, text_option("--tls-key", "FILE", "Its key, if that is in a separate file.")
    ] = None,
    rpc: Annotated[str | None, _usdc("--rpc", "URL", "A node of the chain.")] = None,
    token: Annotated[str | None, _usdc("--token", "ADDRESS", "The USDC contract.")] = None,
    gas_key: Annotated[
        str | None, _usdc("--gas-key", "FILE", "The key that pays gas, and keeps the USDC.")
    ] = None,
    confirmations: Annotated[
        int | None, _usdc("--confirmations", "N", "Blocks to wait for. Default: 1.")
    ] = None,
    min_transfer: Annotated[
        str | None, _usdc("--min-transfer", "USD", "The smallest deposit or withdrawal. Default: 0.01.")
    ] = None,
    afresh: Afresh = False,
    foreground: Foreground = False,
    as_json: AsJson = False,
) -> None:
    """Start a hub in the background, and return when it is ready. Settings are saved.

    It keeps credit that you grant, unless it is given --rpc, --token and --gas-key.

    Example: gpumarket hub up --api 0.0.0.0:7402 --url http://lab.example:7402
    """
    database = database and _typed_database(database)
    changes = given(
        api=api, name=name, fee_bps=fee_bps, hold=hold, confirmations=confirmations, min_transfer=min_transfer
    )
    changes |= given(rate_limit=rate_limit, cash_out=cash_out, afresh=afresh or None) | removable(
        proxies=proxy or None
    )
    changes |= removable(
        url=url, webhook=webhook, rpc=rpc, token=token, database=database, redeem_every=redeem_every
    )
    changes |= removable(tls_cert=absolute(tls_cert), tls_key=absolute(tls_key), gas_key=absolute(gas_key))

    def show() -> None:
        found = _client_of(context).status()
        (print_json if as_json else print_hub)(found)
        advise(f"Nodes use it with: gpumarket up --hub {found['url']}")
        if api and api.startswith(("0.0.0.0:", "[::]:")) and not url:
            advise("On other machines, put this one's name in that URL.")
        if (shared := found["database"]) and (shared["processes"] or 0) > 1 and not _has_url(context):
            advise("With several processes, start the first with --url, at the load balancer before them.")
        if found["frozen"]:
            advise(f"Payouts are frozen: {found['frozen']}. docs/hub.md says what to do.")
        if changes.get("webhook"):
            advise(f"Webhooks are signed with the secret in {home_of(context).path / 'hub-webhook.secret'}.")

    start(home_of(context), "hub", changes, foreground, show)


def _has_url(context: typer.Context) -> bool:
    from gpumarket.daemon.hub_settings import HubSettings

    return bool(HubSettings.load(home_of(context), {}).terms.base)


def _typed_database(database: str) -> str:
    """Every user can read a process's arguments, so it starts again with any password in its environment."""
    from gpumarket.hub.postgres.url import DatabaseUrl, with_absolute_paths

    with suppress(BadInput):  # The daemon says what is wrong with it.
        if (named := DatabaseUrl.read(database)).password and any(database in word for word in sys.orig_argv):
            words = [word.replace(database, named.url) for word in sys.orig_argv[1:]]
            os.execve(sys.executable, [sys.executable, *words], {**os.environ, "PGPASSWORD": named.password})
    return with_absolute_paths(database)


@hub.command()
def down(context: typer.Context, as_json: AsJson = False) -> None:
    """Stop the hub. Running leases go on until their holds run out.

    Example: gpumarket hub down
    """
    stop(home_of(context), "hub", as_json)


@hub.command()
def status(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the hub: its URL, key, terms and problems.

    Example: gpumarket hub status
    """
    (print_json if as_json else print_hub)(_client_of(context).status())


@hub.command()
def credit(
    context: typer.Context,
    key: _Key,
    amount: Annotated[str, typer.Argument(metavar="USD", help="How much to add.", show_default=False)],
    ref: Ref = None,
    as_json: AsJson = False,
) -> None:
    """Add to a member's balance at a credit hub. A grant cannot be taken back.

    Example: gpumarket hub credit alice 50 --ref march
    """
    exact = exact_usd(amount)
    _grant(context, key, lambda payer, ref: _client_of(context).credit(payer, exact, ref), ref, as_json)


@hub.command()
def collect(context: typer.Context, key: _Key, ref: Ref = None, as_json: AsJson = False) -> None:
    """Move the fees into the balance of a key, which can spend or withdraw them.

    Example: gpumarket hub collect operator
    """
    _grant(context, key, lambda payer, ref: _client_of(context).collect(payer, ref), ref, as_json)


def _grant(
    context: typer.Context, whom: str, call: Callable[[str, str], GrantJson], ref: str | None, as_json: bool
) -> None:
    from gpumarket.daemon.roster import Roster

    roster = Roster.of(home_of(context))
    name = roster.names().get(key := roster.key_of(whom))
    try:
        grant = call(key, ref := ref or uuid.uuid4().hex)
    except CannotDo as error:
        if error.code in ("no_answer", "hub_unreachable"):
            advise(f"It may have been done. With `--ref {ref}` it is safe to repeat.")
        raise
    print_result(
        {**grant, "name": name},
        f"{party(key, name)} was given {usd(grant['usd'])}, and has {usd(grant['balance_usd'])} free.",
        as_json,
    )


for _command in (cash_outs, paid, refuse):
    hub.command()(_command)


@hub.command()
def unfreeze(context: typer.Context, as_json: AsJson = False) -> None:
    """Resume frozen payouts. Any surplus in the vault is credited to nobody.

    Example: gpumarket hub unfreeze
    """
    (print_json if as_json else print_hub)(_client_of(context).unfreeze())


@hub.command()
def audit(context: typer.Context, as_json: AsJson = False) -> None:
    """Recompute every balance from the signed records. The hub may be running or not.

    Example: gpumarket hub audit
    """
    from gpumarket.daemon.backups import audit_home

    found = audit_home(home_of(context))
    shown = {"issued": "issued", "redeemed": "redeemed", "fees": "fees", "paid_out": "paid_out"}
    shown |= {"free": "in_free", "held": "in_held", "leaving": "in_leaving"}
    amounts = {name: format_usd(max(0, found.totals[total])) for name, total in shown.items()}
    counts = {name: found.counts[name] for name in ("passes", "leases", "withdrawals", "transfers")}
    if as_json:
        sums = {f"{name}_usd": amount for name, amount in amounts.items()}
        print_json(
            {"balanced": not found.problems, "key": found.key, **sums, **counts, "problems": found.problems}
        )
    else:
        print_pairs(
            [*counts.items(), *((name.replace("_", " "), amount) for name, amount in amounts.items())]
        )
        say("\n".join(found.problems[:_MOST_PROBLEMS]) or "The books balance, to the micro-dollar.")
    if found.problems:
        raise CannotDo("unbalanced", f"the books do not balance: {counted(len(found.problems), 'problem')}.")


@hub.command()
def move(
    context: typer.Context,
    database: Annotated[str, text_option("--database", "URL", "An empty PostgreSQL database.")],
    as_json: AsJson = False,
) -> None:
    """Move the books from hub.db to PostgreSQL, and check every row and the audit. The hub must be down.

    hub.db stays as it is, and is served no more.

    Example: gpumarket hub move --database postgresql://hub@db.example/hub
    """
    from gpumarket.daemon import hub_move
    from gpumarket.daemon.home_check import saved_database

    found, warnings = hub_move.move(home := home_of(context), {"database": _typed_database(database)})
    counts = {name: found.counts[name] for name in ("accounts", "leases", "transfers")}
    what = ", ".join(counted(count, name.removesuffix("s")) for name, count in counts.items())
    print_result(
        {"database": saved_database(home), "key": found.key, "balanced": True, **counts},
        f"Moved to {saved_database(home)}: {what}. Every row is the same, and the books balance.",
        as_json,
    )
    for each in (*warnings, "Start it with `gpumarket hub up`. hub.db is unchanged, and is served no more."):
        advise(each)


@hub.command()
def backup(context: typer.Context, folder: NewFolder, as_json: AsJson = False) -> None:
    """Copy the hub's ledger, key and settings, while it runs. `--home DIR hub up` starts the copy.

    Example: gpumarket hub backup /backups/hub-2027-01-31
    """
    copy_out(home_of(context), "hub", folder, as_json)


@hub.command()
def restore(context: typer.Context, folder: Backup, as_json: AsJson = False) -> None:
    """Put a backup's ledger into this home, with whatever else the home has lost. The hub must be down.

    Example: gpumarket hub restore /backups/hub-2027-01-31
    """
    put_back(home_of(context), "hub", folder, as_json)
