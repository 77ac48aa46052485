"""Commands that start, stop and show the node."""

from pathlib import Path
from typing import Annotated

import typer

from gpumarket.cli.options import AsJson, client_of, given, home_of, text_option
from gpumarket.cli.output import advise, counted, print_json, say
from gpumarket.cli.tables import print_status
from gpumarket.records.errors import CannotDo


def up(
    context: typer.Context,
    listen: Annotated[
        str | None,
        text_option("--listen", "MULTIADDR", "Where peers dial it, or none. At first, every interface."),
    ] = None,
    peer: Annotated[
        list[str] | None,
        text_option("--peer", "MULTIADDR", "A node to stay connected to. Repeat for several."),
    ] = None,
    market: Annotated[
        str | None, text_option("--market", "NAME", "The market to join. At first, public.")
    ] = None,
    api: Annotated[
        str | None, text_option("--api", "HOST:PORT", "Where the API listens. At first, loopback.")
    ] = None,
    publish: Annotated[
        str | None, text_option("--publish", "HOST:PORT", "Serve the book, and only that, to the public.")
    ] = None,
    hook: Annotated[str | None, text_option("--hook", "COMMAND", "Run this for each lease event.")] = None,
    webhook: Annotated[
        str | None, text_option("--webhook", "URL", "Post each lease event here, signed.")
    ] = None,
    settle: Annotated[
        list[str] | None, text_option("--settle", "KIND[=ARG]", "A kind of settlement from another package.")
    ] = None,
    ask_ttl: Annotated[
        str | None, text_option("--ask-ttl", "DURATION", "How long an ask lives. At first, 3m.")
    ] = None,
    foreground: Annotated[
        bool, typer.Option("--foreground", help="Stay in this terminal until Ctrl-C.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Start the node in the background, and return when it is ready.

    Settings are saved, so a bare `up` brings the same node back. The value `none` removes a saved option that has no default. Port 0 picks a free port, and keeps it.

    Example: gpumarket up --market lab --peer /ip4/192.0.2.1/tcp/4001/p2p/12D3KooW...
    """  # noqa: E501
    changes = given(listen=listen, market=market, api=api, ask_ttl=ask_ttl)
    removable = given(peers=peer or None, publish=publish, hook=hook, webhook=webhook, settle=settle or None)
    changes |= {name: None if value in ("", "none", ["none"]) else value for name, value in removable.items()}
    if hook is not None:
        changes["hook_folder"] = str(Path.cwd()) if changes["hook"] else None
    home = home_of(context)
    if foreground:
        import threading

        from gpumarket.daemon.process import run_node

        # The API answers on this thread's loop, so another thread has to ask it.
        run_node(
            home, changes, threading.Thread(target=_show_started, args=(context, as_json), daemon=True).start
        )
    else:
        from gpumarket.daemon.launch import Launch

        Launch(home, changes).wait_until_ready()
        _show_started(context, as_json)


def _show_started(context: typer.Context, as_json: bool) -> None:
    found = client_of(context).status()
    (print_json if as_json else print_status)(found)
    if found["unreachable"]:
        advise("A peer cannot be reached. The node keeps trying.")
    elif not found["peers"]:
        advise(f"No peer of the market {found['market']} is connected. Others join with `up --peer ADDRESS`.")
    if any(hook["kind"] == "webhook" for hook in found["hooks"]):
        advise(f"Webhooks are signed with the secret in {home_of(context).path / 'webhook.secret'}.")


def down(context: typer.Context, as_json: AsJson = False) -> None:
    """Stop the node. Its asks are withdrawn, and its leases go on if it is back within their credit window.

    Example: gpumarket down
    """
    from gpumarket.daemon.launch import stop_node

    try:
        live = client_of(context).status(timeout_s=2)["leases"]
    except CannotDo:
        live = 0
    pid = stop_node(home_of(context))
    if as_json:
        print_json({"pid": pid, "stopped": True})
    else:
        say("The node has stopped.")
    if live:
        advise(f"{counted(live, 'lease')} stayed open. `gpumarket up` within the credit window carries on.")


def status(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the node: its key, addresses, peers, book and hooks.

    Example: gpumarket status --json
    """
    (print_json if as_json else print_status)(client_of(context).status())


def demo(as_json: AsJson = False) -> None:
    """Run a whole market on this machine, show one lease from ask to settlement, and clean up.

    Example: gpumarket demo
    """
    from gpumarket.cli.demo_screen import DemoScreen
    from gpumarket.daemon.demo import run_demo

    outcome = run_demo(DemoScreen(quiet=as_json))
    if as_json:
        print_json(outcome)
