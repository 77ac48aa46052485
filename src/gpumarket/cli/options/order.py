"""The options that `rent`, `run` and `bid` share: limits, a group, and a job."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand

from gpumarket.cli.display.output import advise
from gpumarket.cli.options.common import absolute, exact_usd, given, text_option, typed
from gpumarket.records.errors import BadInput, quoted, suggestion
from gpumarket.records.units import typed_duration_ms
from gpumarket.schema.market import RequestJson


def flag(name: str, about: str) -> Any:
    return typer.Option(name, help=about)


Inputs = Annotated[str | None, text_option("--in", "DIR", "It appears at /in, where the job starts.")]
Exclude = Annotated[
    list[str] | None, text_option("--exclude", "PATTERN", "Leave this out of --in, as a line of .gitignore.")
]
Gitignore = Annotated[bool, flag("--gitignore", "Leave .git, and what git ignores, out of --in.")]
Outputs = Annotated[str | None, text_option("--out", "DIR", "The job's /out comes back here.")]
Env = Annotated[list[str] | None, text_option("--env", "K=V", "A variable. K alone passes on your own.")]
Workdir = Annotated[
    str | None, text_option("--workdir", "DIR", "Start here, and not in /in or the image's WORKDIR.")
]
Entrypoint = Annotated[str | None, text_option("--entrypoint", "PROGRAM", "In place of the image's own.")]
User = Annotated[str | None, text_option("--user", "USER[:GROUP]", "In place of the image's own.")]
Prepay = Annotated[str | None, text_option("--prepay", "DURATION", "Pay this far ahead, to be offline.")]
Egress = Annotated[bool, flag("--egress", "Let it reach the web, through the seller's proxy.")]
Nodes = Annotated[int | None, text_option("--nodes", "N", "So many machines, all or none.", "Group")]
Same = Annotated[list[str] | None, text_option("--same", "LABEL", "All share its value: country.", "Group")]
Ports = Annotated[list[int] | None, text_option("--port", "PORT", "Open to the other ranks.", "Group")]
Term = Annotated[str | None, text_option("--for", "DURATION", "End after this much time: 2h.")]
Budget = Annotated[str | None, text_option("--budget", "USD", "End when this much is spent.")]


def limits_of(term: str | None, budget: str | None) -> dict[str, Any]:
    from gpumarket.lease.agreement import MAX_TERM_MS

    limits = given(
        term_ms=typed("--for", term, typed_duration_ms), budget=typed("--budget", budget, exact_usd)
    )
    if not 0 < limits.get("term_ms", 1) <= MAX_TERM_MS:
        raise BadInput("--for must be above 0, and at most 10 years.")
    if limits.get("budget") == exact_usd("0"):
        raise BadInput("--budget must be above 0.")
    return limits


def group_of(nodes: int | None, same: list[str] | None, ports: list[int] | None = None) -> dict[str, Any]:
    from gpumarket.market.offers.labels import STANDARD_KEYS

    for key in same or ():  # Sellers may have labels of their own, so this is no error.
        if key.lower() not in STANDARD_KEYS and (meant := suggestion(key, STANDARD_KEYS)):
            advise(f"--same: {quoted(key)} is not a standard label.{meant}")
    return given(nodes=nodes, same=same or None, ports=ports or None)


def job_of(
    context: typer.Context, inputs: str | None, outputs: str | None, env: list[str] | None, prepay: str | None
) -> dict[str, Any]:
    return given(
        command=context.meta["command"] or None,
        inputs=absolute(inputs),
        outputs=absolute(outputs),
        env=dict(map(_variable, env or ())) or None,
        prepay_ms=typed("--prepay", prepay, typed_duration_ms),
    )


def request_of(request: RequestJson, order: Mapping[str, object]) -> RequestJson:
    """With all that the order's job asks of a seller, so that a search finds what the order would."""
    from gpumarket.market.search.request import OVERRIDES

    needs = given(image=order.get("image"), egress=order.get("egress"))
    needs |= {"overrides": True} if order.keys() & OVERRIDES else {}
    return cast(RequestJson, {**request, **needs})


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


def _variable(text: str) -> tuple[str, str]:
    name, is_set, value = text.partition("=")
    if not is_set and name not in os.environ:
        raise BadInput(f"--env: {name} has no value, and is not set here. Write it like {name}=VALUE.")
    return name, value if is_set else os.environ[name]
