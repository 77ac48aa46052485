"""Commands that start, stop and show the node."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpumarket.cli.actions.daemons import start, stop
from gpumarket.cli.actions.joining import have_running, is_running, join_running, read_invite
from gpumarket.cli.display.output import advise, print_json, print_result
from gpumarket.cli.display.status import print_status
from gpumarket.cli.display.stopping import tell_what_stays
from gpumarket.cli.options.common import (
    Afresh,
    AsJson,
    Foreground,
    absolute,
    client_of,
    given,
    home_of,
    removable,
    text_option,
)
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.schema.jobs import JobJson

if TYPE_CHECKING:
    from gpumarket.client.client import Client

_APPROVAL_LINK = "gpumarket://approve"  # The page opens it to get a fresh ticket.


def up(
    context: typer.Context,
    join: Annotated[
        str | None, text_option("--join", "INVITE", "Join this invite's market, also if the node is running.")
    ] = None,
    relay: Annotated[
        bool | None,
        typer.Option(
            "--relay/--no-relay", help="Help nodes find each other, and relay for those behind routers."
        ),
    ] = None,
    relay_rate: Annotated[
        str | None, text_option("--relay-rate", "RATE", "The most for each relayed pair. Default: 100Mbit/s.")
    ] = None,
    private: Annotated[
        bool | None,
        typer.Option("--private/--no-private", help="Start a market that only those you invite can enter."),
    ] = None,
    announce: Annotated[
        list[str] | None,
        text_option("--announce", "MULTIADDR", "Its public address, if a router forwards a port to it."),
    ] = None,
    lan: Annotated[
        bool | None, typer.Option("--lan/--no-lan", help="Find peers on the local network.")
    ] = None,
    listen: Annotated[
        str | None,
        text_option("--listen", "MULTIADDR", "Where peers dial it, or none. Default: every interface."),
    ] = None,
    peer: Annotated[
        list[str] | None,
        text_option("--peer", "MULTIADDR", "A node to stay connected to. Repeat for several."),
    ] = None,
    market: Annotated[
        str | None, text_option("--market", "NAME", "The market to join. Default: public.")
    ] = None,
    follow: Annotated[
        list[str] | None,
        text_option(
            "--follow", "MODEL", "Hear only of this card. Repeat for several. Or none. Default: all."
        ),
    ] = None,
    api: Annotated[
        str | None, text_option("--api", "HOST:PORT", "Where the API listens. Default: loopback.")
    ] = None,
    publish: Annotated[
        str | None, text_option("--publish", "HOST:PORT", "Serve the book, and only that, to the public.")
    ] = None,
    hub: Annotated[str | None, text_option("--hub", "URL", "Pay and be paid through this hub.")] = None,
    hub_key: Annotated[
        str | None, text_option("--hub-key", "KEY", "The key that it must have. Default: the one it shows.")
    ] = None,
    hub_ca: Annotated[
        str | None, text_option("--hub-ca", "FILE", "Trust this certificate for its TLS.")
    ] = None,
    hook: Annotated[str | None, text_option("--hook", "COMMAND", "Run this for each lease event.")] = None,
    webhook: Annotated[
        str | None, text_option("--webhook", "URL", "Post each lease event here, signed.")
    ] = None,
    settle: Annotated[
        list[str] | None,
        text_option("--settle", "KIND[=ARG]", "Use a settlement plug-in from another package."),
    ] = None,
    ask_ttl: Annotated[
        str | None, text_option("--ask-ttl", "DURATION", "How long an ask lives. Default: 3m.")
    ] = None,
    image_cache: Annotated[
        str | None, text_option("--image-cache", "SIZE", "For the images of buyers' jobs. Default: 50GB.")
    ] = None,
    data_cache: Annotated[
        str | None,
        text_option("--data-cache", "SIZE", "For the files that buyers may send again, or 0. Default: 50GB."),
    ] = None,
    afresh: Afresh = False,
    foreground: Foreground = False,
    as_json: AsJson = False,
) -> None:
    """Start the node in the background, and return when it is ready.

    Settings are saved, so a bare `up` brings the same node back. The value `none` removes a saved option that has no default. Port 0 picks a free port, and keeps it.

    Example: gpumarket up --relay --market lab --listen /ip4/0.0.0.0/tcp/4001
    """  # noqa: E501
    changes = given(
        listen=listen, market=market, api=api, ask_ttl=ask_ttl, image_cache=image_cache, afresh=afresh or None
    )
    changes |= removable(
        peers=peer or None, publish=publish, hook=hook, webhook=webhook, settle=settle or None
    )
    if follow:
        changes["follow"] = None if follow == ["all"] else follow
    changes |= removable(hub=hub, hub_key=hub_key, hub_ca=absolute(hub_ca))
    if hub is not None and not changes["hub"]:
        changes |= dict.fromkeys(("hub_key", "hub_kind", "hub_ca"))
    changes |= given(
        data_cache=data_cache, relay=relay, relay_rate=relay_rate, lan=lan, private=private
    ) | removable(announce=announce or None)
    if private is False:
        changes |= dict.fromkeys(("operator", "invite_code"))
    if hook is not None:
        changes["hook_folder"] = str(Path.cwd()) if changes["hook"] else None
    home = home_of(context)
    if join is not None:
        from gpumarket.daemon.joining import invited

        invite = read_invite("--join", join)
        if is_running(home) and not foreground:
            join_running(home, invite, changes)
            return _show_started(context, as_json)
        changes = invited(invite, changes)
    return start(home, "node", changes, foreground, lambda: _show_started(context, as_json))


def _show_started(context: typer.Context, as_json: bool) -> None:
    found = client_of(context).status()
    (print_json if as_json else print_status)(found)
    if found["unreachable"]:
        advise("A peer cannot be reached. The node keeps trying.")
    elif not found["peers"]:
        advise(f"No peer of the market {found['market']} is connected. `gpumarket invite` brings others in.")
        if not found["membership"]:
            advise("To join another market: `gpumarket up --join INVITE`.")
    if any(hook["kind"] == "webhook" for hook in found["hooks"]):
        advise(f"Webhooks are signed with the secret in {home_of(context).path / 'webhook.secret'}.")


def down(context: typer.Context, as_json: AsJson = False) -> None:
    """Stop the node. Its asks are withdrawn, and its leases go on if it is back within their credit window.

    Example: gpumarket down
    """
    home = home_of(context)
    if (home.path / "node.pid").exists():
        with suppress(CannotDo, BadInput):  # A node that hangs must be stopped all the same.
            client = client_of(context)
            if (node := client.status(timeout_s=2))["leases"]:
                tell_what_stays(node, client.leases(live=True), _live_jobs(client))
    stop(home, "node", as_json)


def _live_jobs(client: "Client") -> list[JobJson]:
    try:
        return client.jobs(live=True)
    except BadInput:  # A node of 0.1.0.
        return [job for job in client.jobs(100) if not job["finished"]]


def status(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the node: its key, addresses, peers, book and hooks.

    Example: gpumarket status --json
    """
    (print_json if as_json else print_status)(client_of(context).status())


def ui(
    context: typer.Context,
    invite: Annotated[
        str | None, text_option("--invite", "INVITE", "Have the page offer to join this invite's market.")
    ] = None,
    listen: Annotated[
        str | None, text_option("--listen", "MULTIADDR", "As for `up`, if this starts the node.")
    ] = None,
    watch_only: Annotated[
        bool, typer.Option("--watch-only", help="Let that browser only look, pause and resume.")
    ] = False,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print its address.")] = False,
    as_json: AsJson = False,
) -> None:
    """Open the dashboard, and start the node if it is not running. On a new home, it leads you to your first sale.

    Example: gpumarket ui
    """
    from gpumarket.cli.actions.browser import open_in_browser
    from gpumarket.client.transport.address import chosen_url

    is_approving = (invite or "").rstrip("/") in ("", _APPROVAL_LINK)
    offered = "" if is_approving else f"/{read_invite('--invite', invite or '').to_text()}"
    options = context.find_root().params
    if not chosen_url(options["url"], options["home"]):
        have_running(home_of(context), given(listen=listen))
    ticket = (client := client_of(context)).ticket(not watch_only)
    # The node knows only the address that it listens on.
    ticket["url"] = client.caller.address.url + "".join(ticket["url"].partition("/ui/")[1:]) + offered
    print_result(ticket, ticket["url"], as_json)
    if as_json or no_browser or not open_in_browser(ticket["url"]):
        advise("Open this address within two minutes. It works once, and then that browser stays logged in.")


def demo(as_json: AsJson = False) -> None:
    """Run a whole market on this machine, show one lease from ask to settlement, and clean up.

    Example: gpumarket demo
    """
    from gpumarket.cli.display.demo import DemoScreen
    from gpumarket.daemon.demo import run_demo

    outcome = run_demo(DemoScreen(quiet=as_json))
    if as_json:
        print_json(outcome)
