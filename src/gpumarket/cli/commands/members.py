"""Commands for the members of a private market, and for the name that a seller goes by."""

import sys
from typing import Annotated

import typer

from gpumarket.cli.display.members import print_members
from gpumarket.cli.display.output import advise, counted, print_json, print_result
from gpumarket.cli.options.common import AsJson, client_of, wants_json
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.records.spreadsheet import write_csv
from gpumarket.schema.members import member_rows

members = typer.Typer()

_Name = Annotated[
    str, typer.Argument(metavar="NAME", help="Its name, or the start of its key.", show_default=False)
]


def name(
    context: typer.Context,
    chosen: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="Or none. Without it, show the name.", show_default=False),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Choose the name that you sell under. Buyers see it beside your key.

    Example: gpumarket name "Alice's rig"
    """
    client = client_of(context)
    found = client.name() if chosen is None else client.set_name(None if chosen in ("", "none") else chosen)
    told = f'This node sells as "{found["name"]}".' if found["name"] else "This node has chosen no name."
    print_result(found, told, as_json)


@members.callback(invoke_without_command=True)
def show(
    context: typer.Context,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a row for each, for a spreadsheet.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the members of your private market, with their money and cards. Its commands change them.

    Example: gpumarket members --csv > members.csv
    """
    if as_csv and (as_json or context.invoked_subcommand):
        raise BadInput("--csv is for the list, and does not go with --json.")
    if context.invoked_subcommand is None:
        found = client_of(context).members()
        if not as_json and any("online" not in each for each in found):
            raise CannotDo("old_node", "the node still runs an earlier release. Restart it, or add --json.")
        if as_csv:
            write_csv(sys.stdout, member_rows(found))
        elif as_json:
            print_json(found)
        elif found:
            print_members(found)
        else:
            advise("There are none yet. `gpumarket invite NAME` makes an invite.")


@members.command()
def rename(
    context: typer.Context,
    name: _Name,
    new_name: Annotated[str, typer.Argument(metavar="NEW_NAME", help="What to call it.", show_default=False)],
    as_json: AsJson = False,
) -> None:
    """Give a member another name.

    Example: gpumarket members rename discord-3 alice
    """
    member = client_of(context).rename(name, new_name)
    print_result(member, f"{name} is now called {member['name']}.", wants_json(context, as_json))


@members.command()
def cap(
    context: typer.Context,
    name: _Name,
    cards: Annotated[str, typer.Argument(metavar="CARDS", help="A number, or none.", show_default=False)],
    as_json: AsJson = False,
) -> None:
    """Set the most cards that a member may rent at one time. Its running leases go on.

    Example: gpumarket members cap alice 4
    """
    if cards.lower() != "none" and not (cards.isascii() and cards.isdigit() and len(cards) < 8):
        raise BadInput(f"{quoted(cards)} is neither a number of cards nor none.")
    member = client_of(context).set_cap(name, int(cards) if cards.isdigit() else None)
    most = "any number of cards" if member["max_cards"] is None else counted(member["max_cards"], "card")
    print_result(member, f"{member['name']} may rent {most} at one time.", wants_json(context, as_json))


@members.command()
def revoke(context: typer.Context, name: _Name, as_json: AsJson = False) -> None:
    """Revoke an invite. Its node is cut off from the market, and what it rents is taken back.

    Example: gpumarket members revoke alice
    """
    member = (client := client_of(context)).revoke(name)
    print_result(member, f"{member['name']} is shut out of the market.", wants_json(context, as_json))
    shared = member.get("invite")
    if shared and any(each["name"] == shared and each["state"] == "open" for each in client.invites()):
        advise(
            f"Under a new key it could join again by the invite {shared}, until `gpumarket invites revoke`."
        )
