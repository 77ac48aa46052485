"""Gives a command one option for each field of an order's shape."""

import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from functools import wraps
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand

from gpumarket.cli.display.output import advise
from gpumarket.cli.options.common import address_of, given, split_pair, text_option
from gpumarket.client.conversions import converted, unit_example, with_node_paths
from gpumarket.client.home import typed_path
from gpumarket.records.bounds import MAX_TERM_MS, NEED_TREES, OVERRIDES
from gpumarket.records.errors import BadInput, CannotDo, printable, quoted, suggestion, within
from gpumarket.records.units import format_bandwidth, format_duration
from gpumarket.schema.fields import Field, Json, fields_of, keyword_of
from gpumarket.schema.orders import VARIABLE, GroupJson, MachineJson, RequestJson, RunJson, WorkJson

Command = Callable[..., None]

_NO_OPTION = ("command", "overrides", "trees", "now")
_PANELS = dict.fromkeys(MachineJson.__annotations__, "Request") | dict.fromkeys(
    GroupJson.__annotations__, "Group"
)
_SHOWN_AS: dict[str, Callable[[int], str]] = {
    "max_latency_ms": format_duration,
    "replace_ms": format_duration,
    "min_bandwidth_bps": format_bandwidth,
}
_Use = Annotated[list[str] | None, text_option("--use", "K=V", "The label K must equal V.", "Request")]
_PROJECT_FILE = "gpumarket.toml"
_Project = Annotated[
    str | None, text_option("--project", "FILE", f"Options to start from, or none. Default: {_PROJECT_FILE}.")
]


def takes_order(
    shape: Any, without: Collection[str] = (), *, has_project: bool = False
) -> Callable[[Command], Command]:
    """The command gets them together, as the JSON of its parameter `order`."""
    fields = {name: each for name, each in fields_of(shape).items() if name not in (*_NO_OPTION, *without)}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_order(context: typer.Context, use: list[str] | None, **values: Any) -> None:
            typed = {name: values.pop(name) for name in fields}
            typed["affinities"] = [
                *(typed["affinities"] or ()),
                *("=".join(split_pair("--use", x)) for x in use or ()),
            ]
            order = given(command=context.meta.get("command") or None)
            if has_project:
                _fill_from_project(values.pop("project"), typed, order)
            for name, value in typed.items():
                if _is_given(value, fields[name][1]):
                    with within(_flag(name, fields[name][1])):
                        order[name] = _PARSERS[name](value) if name in _PARSERS else converted(name, value)
                        if name in ("term_ms", "expires_in_ms") and not 0 < order[name] <= MAX_TERM_MS:
                            raise BadInput("it must be above 0, and at most 10 years.")
                        _check_range(name, fields[name][1], order[name])
            with _naming_options(fields, order):
                try:
                    if order.keys() & {"inputs", "outputs", "data"} and not address_of(context).home:
                        check_here(shape, order)  # Before any file is sent.
                    command(context, order, **values)
                except (BadInput, CannotDo) as error:
                    # A bad order exits with 2 even with no node. And for a body that it cannot parse,
                    # a node names no field.
                    if error.code == "no_node" or str(error).startswith("the body:"):
                        check_here(shape, order)
                    raise

        context, _, *own = inspect.signature(command).parameters.values()
        kind = inspect.Parameter.KEYWORD_ONLY
        options = [_option(name, *each, name in shape.__required_keys__) for name, each in fields.items()]
        use = inspect.Parameter("use", kind, default=None, annotation=_Use)
        project = [inspect.Parameter("project", kind, default=None, annotation=_Project)] * has_project
        parameters = [each.replace(kind=kind) for each in (context, *options, use, *project, *own)]
        with_order.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_order.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_order

    return decorate


def _fill_from_project(chosen: str | None, typed: Json, order: Json) -> None:
    """What is typed replaces what the file says, but variables add up. A resumed job has its own options."""
    path = typed_path(chosen or _PROJECT_FILE)
    if chosen == "none" or (chosen is None and (typed.get("resume") or not path.exists())):
        return
    from gpumarket.cli.options.project import Option, read_project

    known = {
        "command": Option("command", list),
        "rules": Option("affinities", list),
        "use": Option("use", list, True),
    }
    fields = fields_of(RunJson) | fields_of(GroupJson)
    for name, (hint, field) in fields.items():
        kind = list if _is_list(hint) else int if field.metavar == "N" else str if field.metavar else bool
        if name not in (*_NO_OPTION, "affinities", "lease", "resume"):
            known[_flag(name, field)[2:]] = Option(name, kind, "Mapping" in repr(hint))
    with within(str(path)):
        found = read_project(path, known)
    found["affinities"] = [*found.get("affinities", ()), *found.pop("use", ())]
    advise(f"Using the options in {printable(str(path))}.")
    order |= given(command=order.get("command") or found.get("command") or None)
    for name in found.keys() & typed:
        if typed.get("lease") and name not in ("image", "egress", *WorkJson.__annotations__):
            continue
        if name in ("env", "secrets"):
            typed[name] = [*found[name], *(typed[name] or ())]
        elif not _is_given(typed[name], fields[name][1]):
            typed[name] = found[name]


@contextmanager
def _naming_options(fields: Mapping[str, tuple[Any, Field]], order: Json) -> Iterator[None]:
    """The API's complaints begin with the name of a field, where the user typed an option."""
    try:
        yield
    except BadInput as error:
        name = re.split("[ :]", str(error))[0]
        if name not in fields or name == "affinities":
            raise
        field = fields[name][1]
        flag = field.flag.partition("/")[2] if order.get(name) is False else _flag(name, field)
        raise BadInput(flag + str(error).removeprefix(name), error.code) from None


def check_here(shape: Any, order: Json) -> None:
    """Usually the node does this, since importing pydantic takes as long as the rest of a command."""
    from gpumarket.schema.checks import check

    own = {name: value for name, value in order.items() if name in shape.__annotations__ or name == "command"}
    check(shape, with_node_paths(own))


def request_of(order: Mapping[str, object]) -> RequestJson:
    """With all that the order's job asks of a seller, so that a search finds what the order would."""
    request = {name: value for name, value in order.items() if name in RequestJson.__annotations__}
    needs = {"overrides": OVERRIDES, "trees": NEED_TREES}
    return cast(RequestJson, request | {name: True for name, keys in needs.items() if order.keys() & keys})


class RunCommand(TyperCommand):
    """What follows `--` is the job's command, and not more rules of the request."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BadInput as error:
            if ctx.meta["command"] or "is not a rule" not in str(error):
                raise
            raise BadInput(f"{error} If it is the command to run, put -- before it.") from None


def _flag(name: str, field: Field) -> str:
    return field.flag.partition("/")[0] or "--" + keyword_of(name).replace("_", "-")


def _has_opposite(field: Field) -> bool:
    """Whether it is a switch with a --no- form, for which off differs from not given."""
    return "/" in field.flag


def _is_given(value: object, field: Field) -> bool:
    return value not in (None, []) and (value is not False or _has_opposite(field))


def _is_list(hint: Any) -> bool:
    return bool(re.search(r"\b(list|Mapping)\[", repr(hint)))


def _option(name: str, hint: Any, field: Field, is_required: bool) -> inspect.Parameter:
    flag, about, panel = _flag(name, field), field.about + unit_example(name), _PANELS.get(name)
    is_list = _is_list(hint)
    value: Any = int if field.metavar in ("N", "PORT") else str
    default: Any = inspect.Parameter.empty if is_required else None
    if name == "affinities":
        option = typer.Argument(metavar="RULE", help=about)
    elif field.metavar:
        option = text_option(flag, field.metavar, about + " Repeat it for several." * bool(is_list), panel)
    elif _has_opposite(field):
        value, option = bool, typer.Option(field.flag, help=about, rich_help_panel=panel, show_default=False)
    else:
        value, default, option = bool, False, typer.Option(flag, help=about, rich_help_panel=panel)
    annotation = Annotated[(list[value] if is_list else value) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _check_range(name: str, field: Field, value: Any) -> None:
    """The API would state it in units that the user did not type."""
    if show := _SHOWN_AS.get(name):
        least, most = field.range
        if not least <= value <= most:
            raise BadInput(f"it must be from {show(least)} to {show(most)}.")


def _share(text: str) -> Decimal:
    """From 90%, 90 or 0.9."""
    found = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,6})?|\.[0-9]{1,6}) ?(%?)", text.strip())
    if not found or (number := Decimal(found[1])) > 100:
        raise BadInput(f"{quoted(text)} is not a share. Write it like 90% or 0.9.")
    return number / 100 if found[2] or number > 1 else number


def _variable(text: str) -> tuple[str, str]:
    """K alone passes on your own."""
    name, is_set, value = text.partition("=")
    if not is_set and name not in os.environ:
        if not re.fullmatch(VARIABLE, name):  # It may be a secret in the wrong place, so it is not quoted.
            raise BadInput("one is not a variable's name. Write it like NAME=VALUE.")
        raise BadInput(f"{name} has no value, and is not set here. Write it like {name}=VALUE.")
    return name, value if is_set else os.environ[name]


def _labels(keys: list[str]) -> list[str]:
    from gpumarket.market.offers.labels import STANDARD_KEYS

    for key in keys:  # Sellers may have labels of their own, so this is no error.
        if key.lower() not in STANDARD_KEYS and (meant := suggestion(key, STANDARD_KEYS)):
            advise(f"--same: {quoted(key)} is not a standard label.{meant}")
    return keys


# Where a shell's user writes a value otherwise than a program does.
_PARSERS: dict[str, Callable[[Any], object]] = {
    "interconnect": str.lower,
    "access": str.lower,
    "min_reliability": _share,
    "env": lambda pairs: dict(map(_variable, pairs)),
    "secrets": lambda pairs: dict(map(_variable, pairs)),
    "same": _labels,
}
