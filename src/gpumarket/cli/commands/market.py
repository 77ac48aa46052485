"""Commands that start a whole market on a server, and move it to another."""

from typing import TYPE_CHECKING, Annotated, cast

import typer

from gpumarket.cli.commands.invites import Credit, Uses, tell_how_far
from gpumarket.cli.display.members import whom_it_admits
from gpumarket.cli.display.output import advise, hanging, print_json, print_pairs, print_result, say
from gpumarket.cli.options.common import AsJson, exact_usd, given, home_of, text_option, typed
from gpumarket.client.home import Home
from gpumarket.records.errors import BadInput
from gpumarket.schema.members import MAX_USES, InviteJson, InviteOrderJson

if TYPE_CHECKING:
    from gpumarket.client.client import Client

market = typer.Typer(
    no_args_is_help=True,
    help="Start a private market on a server, or move it.\n\n"
    "Example: gpumarket market start club --address club.example",
)

_FIRST_INVITE = "welcome"
_FIRST_USES = 30


def _port_option(name: str, about: str) -> typer.models.OptionInfo:
    option = typer.Option(name, metavar="N", min=0, max=65_535, help=about, show_default=False)
    return cast(typer.models.OptionInfo, option)


@market.command()
def start(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="The market's name.", show_default=False)] = None,
    address: Annotated[
        str | None,
        text_option("--address", "HOST", "The name or IP address at which others reach this machine."),
    ] = None,
    port: Annotated[int | None, _port_option("--port", "For the node. Default: 4001.")] = None,
    hub_port: Annotated[int | None, _port_option("--hub-port", "For the hub. Default: 7402.")] = None,
    hub_url: Annotated[
        str | None, text_option("--hub-url", "URL", "Where members reach the hub, if it is behind a proxy.")
    ] = None,
    bind: Annotated[
        str | None, text_option("--bind", "IP", "Listen only there. Default: every interface.")
    ] = None,
    source: Annotated[
        str | None, text_option("--from", "DIR", "Go on with the market that `market move` left there.")
    ] = None,
    uses: Uses = None,
    credit: Credit = None,
    no_service: Annotated[bool, typer.Option("--no-service", help="Do not have systemd run it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start a private market: its credit hub, its relay, their services and a first invite.

    Run it again to bring the same market back, or to change its address.

    Example: gpumarket market start club --address club.example --credit 5
    """
    from gpumarket.client.client import Client
    from gpumarket.daemon import hosting, moving

    home, terms = home_of(context), given(uses=uses, credit=typed("--credit", credit, exact_usd))
    if uses is not None and not 1 <= uses <= MAX_USES:
        raise BadInput(f"--uses must be from 1 to {MAX_USES}.")
    place = hosting.Place.read(address, port, hub_port, hub_url, bind)
    if source is not None:
        place = moving.take_over(home, Home.find(source or "."), place)
    started = hosting.start(home, name, place, with_services=not no_service)
    client = Client.of(home)
    entrance, first = client.entrance(), _first_invite(client, cast(InviteOrderJson, terms))
    if as_json:
        links = {field: first and first[field] for field in ("invite", "link")}
        print_json({**entrance, **links, "units": [*map(str, started.units)], "at_boot": started.at_boot})
    else:
        services = ", ".join(path.name for path in started.units) or "none"
        nodes = (("relay", peer) for peer in entrance["peers"])
        print_pairs(
            [("market", entrance["market"]), *nodes, ("hub", entrance["hub"]), ("services", services)]
        )
        if first:
            say(f"\n{first['link']}")
    advise(
        whom_it_admits(first) + " Share this link."
        if first
        else "`gpumarket invite --uses N` makes an invite."
    )
    for warning in started.warnings:
        advise(hanging("", warning))
    tell_how_far(entrance)
    advise(
        f"Let TCP ports {' and '.join(map(str, started.ports))} through the firewall, and run `gpumarket doctor`."
    )


def _first_invite(client: "Client", terms: InviteOrderJson) -> InviteJson | None:
    """A market that has had invites gets a new one only if asked. A revoked or expired one is not opened again."""
    invites = client.invites()
    if first := next((each for each in invites if each["name"] == _FIRST_INVITE), None):
        if first["state"] in ("revoked", "expired") or (first["state"] == "used" and not terms):
            return None
        return client.invite({"name": _FIRST_INVITE, **terms})
    if not terms and (invites or client.members()):
        return None
    return client.invite({"name": _FIRST_INVITE, "uses": _FIRST_USES, **terms})


@market.command()
def move(
    context: typer.Context,
    folder: Annotated[
        str | None,
        typer.Argument(
            metavar="DIR", help="Stop the market, and leave it in this new folder.", show_default=False
        ),
    ] = None,
    to: Annotated[
        str | None, text_option("--to", "HOST", "First tell the members of the new machine's address.")
    ] = None,
    port: Annotated[int | None, _port_option("--port", "The node's port there. Default: the same.")] = None,
    as_json: AsJson = False,
) -> None:
    """Move the market to another machine, where `market start --from DIR` goes on with it.

    With only --to, the market keeps running, and each member learns the new address when it next connects.

    Example: gpumarket market move club-moving --to 203.0.113.7
    """
    from gpumarket.daemon import moving

    if not folder and to is None:
        raise BadInput("give --to HOST, a folder to leave the market in, or both.")
    if port is not None and to is None:
        raise BadInput("--port is that of --to, so give both.")
    home, target = home_of(context), Home.find(folder) if folder else None
    moving.require_movable(home, target)
    untold = None if to is None else moving.announce(home, to, port)
    if target:
        moving.hand_over(home, target)
    shape = {"path": str(target.path) if target else None, "not_told": untold}
    told = (
        f"The market is stopped, and is in {target.path}."
        if target
        else f"Members now learn of {to} as they connect."
    )
    print_result(shape, told, as_json)
    if untold:
        advise(hanging("Not connected now: ", ", ".join(untold) + "."))
    if target:
        advise("That folder holds its keys. Copy it privately to the new machine, and run there:")
        advise("  gpumarket market start --from DIR")
    else:
        advise(
            "When `gpumarket members` shows that all have been seen since, run `gpumarket market move DIR`."
        )
