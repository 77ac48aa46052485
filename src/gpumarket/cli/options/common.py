"""Options that several commands share, and the files that they name."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from gpumarket.cli.display.output import advise
from gpumarket.client.home import Home, require_linux, typed_path
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.jsontext import MAX_VALUES, decode_text, load_json
from gpumarket.records.money import format_usd, typed_usd

if TYPE_CHECKING:
    from gpumarket.client.client import Client
    from gpumarket.client.transport.address import Address

T = TypeVar("T")


def _check_ref(text: str | None) -> str | None:
    if text is not None and not re.fullmatch("[!-~]{1,255}", text):
        raise BadInput(
            f"--ref: {quoted(text)} must be 1 to 255 ASCII letters, digits or signs, with no space."
        )
    return text


AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value in place of a table.")]
Job = Annotated[
    str, typer.Argument(help="The start of its id, or of its lease's or its bid's.", show_default=False)
]
Rank = Annotated[
    int | None,
    typer.Option(
        "--rank", metavar="N", min=0, help="In place of that job, this rank of its group.", show_default=False
    ),
]
Foreground = Annotated[bool, typer.Option("--foreground", help="Stay in this terminal until Ctrl-C.")]
Afresh = Annotated[
    bool,
    typer.Option("--afresh", help="Make a new key, database or settings where the home has lost its own."),
]
Ref = Annotated[
    str | None,
    typer.Option(
        "--ref", metavar="TEXT", help="Repeated with the same text, it is done once.", callback=_check_ref
    ),
]


def text_option(name: str, metavar: str, about: str, panel: str | None = None) -> Any:
    return typer.Option(name, metavar=metavar, help=about, show_default=False, rich_help_panel=panel)


def limit_option(about: str) -> Any:
    return typer.Option("--limit", metavar="N", min=1, max=10**9, help=about, show_default=False)


Newest = Annotated[int | None, limit_option("Show only the newest N.")]
Before = Annotated[str | None, text_option("--before", "ID", "Show only those that are older than this one.")]


def home_of(context: typer.Context) -> Home:
    """For a command that works only on this machine."""
    from gpumarket.client.transport.address import chosen_url

    given, name = context.find_root().params, context.command_path.partition(" ")[2]
    require_linux(f"`{name}` works only on the node's own machine")
    if url := chosen_url(given["url"], given["home"]):
        mend = "leave out --url" if given["url"] else "unset GPUMARKET_URL, or give --home"
        raise BadInput(
            f"`{name}` works on a home on this machine, and not on {url}. Run it there, or {mend}."
        )
    return Home.find(given["home"])


def address_of(context: typer.Context) -> "Address":
    from gpumarket.client.transport.address import Address

    given = context.find_root().params
    address = Address.find(given["url"], given["token"], given["home"])
    if address.warning and not context.meta.get("has_warned"):
        context.meta["has_warned"] = True
        advise(f"Warning: {address.warning}")
    return address


def client_of(context: typer.Context) -> "Client":
    from gpumarket.client.client import Client

    return Client(address_of(context))


def job_at(client: "Client", job: str, rank: int | None) -> str:
    """With no rank the name stays as it is, since a bid's may lead to one job after another."""
    return job if rank is None else client.job(job, rank)["id"]


def typed(option: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    with within(option):
        return None if text is None else parse(text)


def given(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def removable(**values: object) -> dict[str, object]:
    """Changes to saved settings that have no default. The value `none` removes one."""
    return {
        name: None if value in ("", "none", ["none"]) else value for name, value in given(**values).items()
    }


def absolute(path: str | None) -> str | None:
    """For a daemon, which runs in another folder."""
    return str(typed_path(path).absolute()) if path and path != "none" else path


def split_pair(option: str, pair: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in pair.partition("="))
    if not key or not value:
        raise BadInput(f"{option}: {quoted(pair)} is not KEY=VALUE.")
    return key, value


def exact_usd(text: str) -> str:
    return format_usd(typed_usd(text))


def read_file(name: str | Path, max_bytes: int) -> bytes:
    """The text `-` is standard input. The caller puts the file's name in front of any complaint."""
    try:
        with sys.stdin.buffer if name == "-" else typed_path(name).open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise BadInput(f"it cannot be read: {(error.strerror or '').lower()}.") from None
    if len(data) > max_bytes:
        most = f"{max_bytes // 2**20} MiB" if max_bytes >= 2**20 else f"{max_bytes // 1024} KiB"
        raise BadInput(f"it is larger than {most}.")
    return data


def read_json_file(
    name: str, max_bytes: int, *, forgiving: bool = False, max_values: int = MAX_VALUES
) -> object:
    return load_json(decode_text(read_file(name, max_bytes)), forgiving=forgiving, max_values=max_values)


def wants_json(context: typer.Context, as_json: bool) -> bool:
    """For a command of a group that takes --json itself."""
    return as_json or bool(context.parent and context.parent.params.get("as_json"))
