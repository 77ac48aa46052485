"""Commands for the API's named tokens."""

import re
from typing import Annotated, cast

import typer

from gpumarket.cli.display.output import advise, counted, print_json, print_result, print_table, usd
from gpumarket.cli.options.common import (
    AsJson,
    Ref,
    client_of,
    exact_usd,
    given,
    text_option,
    typed,
    wants_json,
)
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.schema.settings import TokenChangeJson, TokenOrderJson
from gpumarket.schema.tokens import TokenJson

token = typer.Typer()

_HIGHEST_PRIORITY = 10**6

_Name = Annotated[str, typer.Argument(metavar="NAME", help="The token's name.", show_default=False)]
_Scopes = Annotated[
    list[str] | None, text_option("--scope", "SCOPE", "read, buy or sell. Repeat it for several.")
]
_Budget = Annotated[str | None, text_option("--budget", "USD", "The most that it may ever spend, or none.")]
_MaxCards = Annotated[
    str | None, text_option("--max-cards", "N", "The most that it may hold at one time, or none.")
]
_MaxPriority = Annotated[
    str | None, text_option("--max-priority", "N", "The highest that its bids count as. Default: 0.")
]


@token.callback(invoke_without_command=True)
def show(context: typer.Context, as_json: AsJson = False) -> None:
    """Make, list, change and revoke API tokens, each with its scopes and its budget.

    Example: gpumarket token create agent --scope buy --budget 20
    """
    if context.invoked_subcommand is None:
        list_tokens(context, as_json)


@token.command("list")
def list_tokens(context: typer.Context, as_json: AsJson = False) -> None:
    """List the tokens, with what each has spent. A named token sees only itself.

    Example: gpumarket token list
    """
    client = client_of(context)
    try:
        found = client.tokens()
    except CannotDo as error:
        if error.code != "forbidden":
            raise
        found = [client.own_token()]
    if wants_json(context, as_json):
        print_json(found)
    elif found:
        headings = ("NAME", "SCOPES", ">BUDGET", ">SPENT", ">LEFT", ">CARDS", ">MAX")
        print_table(headings, map(_row, found), wrapping="NAME")
    else:
        advise("There are none yet. `gpumarket token create NAME --scope buy --budget USD` makes one.")


@token.command()
def create(
    context: typer.Context,
    name: _Name,
    scopes: _Scopes = None,
    budget: _Budget = None,
    max_cards: _MaxCards = None,
    max_priority: _MaxPriority = None,
    ref: Ref = None,
    as_json: AsJson = False,
) -> None:
    """Make a token and print its secret, which is shown only now. Without --scope it can only read.

    Example: gpumarket token create agent --scope buy --budget 20 --max-cards 4
    """
    limits = given(**_limits(budget, max_cards, max_priority))
    if limits and "buy" not in _split(scopes):
        raise BadInput(
            "--budget, --max-cards and --max-priority limit what a token rents, so they need --scope buy."
        )
    if (max_priority or "").lower() == "none":
        limits["max_priority"] = _HIGHEST_PRIORITY
    order = {"name": name, "scopes": _split(scopes) or ["read"], **limits}
    made = client_of(context).create_token(cast(TokenOrderJson, order), ref)
    print_json(made) if wants_json(context, as_json) else print(made["token"])
    advise(f"{_in_words(made)} Keep its secret now: it is not shown again.")


@token.command()
def change(
    context: typer.Context,
    name: _Name,
    scopes: _Scopes = None,
    budget: _Budget = None,
    max_cards: _MaxCards = None,
    max_priority: _MaxPriority = None,
    resume: Annotated[bool, typer.Option("--resume", help="Let it work again after a restore.")] = False,
    as_json: AsJson = False,
) -> None:
    """Change a token's scopes or limits. Its secret stays, and what it has spent still counts.

    Example: gpumarket token change agent --budget 50
    """
    changes = given(scopes=_split(scopes) if scopes else None, resume=resume or None)
    if not (changes := changes | _limits(budget, max_cards, max_priority)):
        raise BadInput("say what to change: --scope, --budget, --max-cards, --max-priority or --resume.")
    changed = client_of(context).change_token(name, cast(TokenChangeJson, changes))
    print_result(changed, _in_words(changed), wants_json(context, as_json))


@token.command()
def revoke(context: typer.Context, name: _Name, as_json: AsJson = False) -> None:
    """Revoke a token for good. Its bids and jobs are cancelled, and its leases released.

    Example: gpumarket token revoke agent
    """
    gone = client_of(context).revoke_token(name)
    print_result(
        gone,
        f"{gone['name']} is revoked. It has spent ${usd(gone['spent_usd'])}.",
        wants_json(context, as_json),
    )


def _split(scopes: list[str] | None) -> list[str]:
    return [scope.strip().lower() for text in scopes or () for scope in text.split(",")]


def _limits(budget: str | None, max_cards: str | None, max_priority: str | None) -> dict[str, object]:
    """Only the word `none` removes a limit. An empty text is refused, since it may be an unset shell variable."""
    typed_ones = (
        ("budget", "--budget", budget, exact_usd),
        ("max_cards", "--max-cards", max_cards, _cards),
        ("max_priority", "--max-priority", max_priority, _priority),
    )
    return {
        key: None if text.lower() == "none" else typed(option, text, parse)
        for key, option, text, parse in typed_ones
        if text is not None
    }


def _cards(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise BadInput(f"{quoted(text)} is neither a number of cards nor none.")
    return int(text)


def _priority(text: str) -> int:
    if not re.fullmatch("-?[0-9]{1,9}", text):
        raise BadInput(f"{quoted(text)} is neither a whole number nor none.")
    return int(text)


def _row(each: TokenJson) -> tuple[object, ...]:
    scopes = (
        "revoked" if each["revoked"] else "suspended" if each.get("suspended") else ",".join(each["scopes"])
    )
    money = (usd(each["budget_usd"]), usd(each["spent_usd"]), usd(each["left_usd"]))
    return (
        each["name"],
        scopes,
        *money,
        each["cards"],
        "-" if each["max_cards"] is None else each["max_cards"],
    )


def _in_words(each: TokenJson) -> str:
    told = f"{each['name']} may {' and '.join(each['scopes'])}"
    if "buy" not in each["scopes"]:
        return f"{told}."
    budget = f"${usd(each['left_usd'])} left to spend" if each["left_usd"] else "no budget of its own"
    cards = "" if each["max_cards"] is None else f", and {counted(each['max_cards'], 'card')} at a time"
    return f"{told}, with {budget}{cards}."
