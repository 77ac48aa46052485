"""Commands for bringing others into a market."""

from pathlib import Path
from typing import Annotated, cast

import typer

from gpumarket.cli.display.members import print_invites, print_invites_csv, whom_it_admits
from gpumarket.cli.display.output import advise, counted, print_json, print_result
from gpumarket.cli.display.qr_codes import image_path, print_qr_code, save_qr_code
from gpumarket.cli.options.common import AsJson, client_of, exact_usd, given, text_option, typed, wants_json
from gpumarket.client.home import typed_path
from gpumarket.records.errors import BadInput
from gpumarket.records.units import typed_duration_ms
from gpumarket.schema.members import EntranceJson, InviteListJson, InviteListOrderJson, InviteOrderJson

invites = typer.Typer()

Credit = Annotated[
    str | None, text_option("--credit", "USD", "A starting balance for each, at this home's hub.")
]
Uses = Annotated[int | None, text_option("--uses", "N", "How many nodes may share the invite.")]


def invite(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(help="In a private market: whom it is for.", show_default=False)
    ] = None,
    uses: Uses = None,
    names: Annotated[
        str | None,
        text_option("--from", "FILE", "Make one for each name in this file, and print them as CSV."),
    ] = None,
    expires: Annotated[
        str | None, text_option("--expires", "DURATION", "Or never. Default: 7d with --uses, and else never.")
    ] = None,
    credit: Credit = None,
    max_cards: Annotated[
        int | None, text_option("--max-cards", "N", "The most that each may rent at one time.")
    ] = None,
    link: Annotated[bool, typer.Option("--link", help="Print its link in place of the string.")] = False,
    qr: Annotated[bool, typer.Option("--qr", help="Also draw its link as a QR code.")] = False,
    qr_file: Annotated[
        str | None, text_option("--qr-file", "FILE", "Save that as .png or .svg. With --from: a folder.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the invite with which others join this market. The same name again gives the same invite.

    Example: gpumarket invite discord --uses 30 --credit 5 --link
    """
    terms = given(
        credit=typed("--credit", credit, exact_usd),
        max_cards=max_cards,
        expires_ms=typed("--expires", expires, _life_ms),
    )
    if names is not None:
        from gpumarket.cli.options.name_list import read_name_list

        if name is not None or uses is not None or qr:
            raise BadInput("--from makes an invite for each name, so it goes with no NAME, --uses or --qr.")
        order, client = (
            cast(InviteListOrderJson, {"names": read_name_list(names), **terms}),
            client_of(context),
        )
        if folder := None if qr_file is None else typed_path(qr_file):
            folder.mkdir(parents=True, exist_ok=True)
        return _show_list(client.invite_each(order), folder, as_json)
    image = typed("--qr-file", qr_file, image_path)
    made = client_of(context).invite(cast(InviteOrderJson, given(name=name, uses=uses) | terms))
    if "link" not in made:  # A node of 0.1.0.
        return print_result(made, made["invite"], as_json)
    print_result(made, made["link" if link else "invite"], as_json)
    if qr:
        print_qr_code(made["link"])
    if image:
        save_qr_code(made["link"], image)
    advise(f"{whom_it_admits(made)} They join with: gpumarket up --join INVITE")
    if not (link or qr or image):
        advise("--link gives it as a link to click, and --qr as a QR code.")
    return tell_how_far(made)


def _life_ms(text: str) -> int:
    if text.strip().lower() in ("never", "none"):
        return 0
    if not (life_ms := typed_duration_ms(text)):
        raise BadInput("it must be above 0, or never.")
    return life_ms


def _show_list(found: InviteListJson, folder: Path | None, as_json: bool) -> None:
    made = found["invites"]
    print_json(found) if as_json else print_invites_csv(made)
    for each in made:
        if folder:
            save_qr_code(each["link"], folder / f"{each['name']}.png")
    for skipped in found["skipped"]:
        advise(f"Skipped: {skipped['why']}")
    advise(f"{counted(len(made), 'invite')}. Each admits one node, so send each privately.")
    if made:
        tell_how_far(made[0])


def tell_how_far(entrance: EntranceJson) -> None:
    from gpumarket.market.invite import narrow_reach

    if limit := narrow_reach(entrance["peers"], entrance["hub"]):
        advise(" ".join(limit))


@invites.callback(invoke_without_command=True)
def show(context: typer.Context, as_json: AsJson = False) -> None:
    """List the shared invites, and those that nobody has taken yet. Its command revokes one.

    Example: gpumarket invites
    """
    if context.invoked_subcommand is None:
        found = client_of(context).invites()
        if as_json:
            print_json(found)
        elif found:
            print_invites(found)
        else:
            advise("There are none. `gpumarket invite --uses 30` makes one that 30 can share.")


@invites.command()
def revoke(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The invite's name.", show_default=False)],
    as_json: AsJson = False,
) -> None:
    """Let nobody else join by an invite. Those who have joined stay.

    Example: gpumarket invites revoke discord
    """
    found = client_of(context).revoke_invite(name)
    stay = f" The {counted(found['used'], 'member')} that it admitted can stay." if found["used"] else ""
    print_result(found, f"The invite {found['name']} is revoked.{stay}", wants_json(context, as_json))
