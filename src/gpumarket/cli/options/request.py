"""The options of a request, which `search`, `rent`, `run` and `bid` share."""

import inspect
import re
from collections.abc import Callable
from decimal import Decimal
from functools import wraps
from typing import Annotated, Any, cast

import typer

from gpumarket.cli.options.common import exact_usd, given, split_pair, text_option, typed
from gpumarket.records.errors import BadInput, quoted
from gpumarket.records.units import typed_size_mb
from gpumarket.schema.market import RequestJson


def _share(text: str) -> Decimal:
    """From 90%, 90 or 0.9."""
    found = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,6})?|\.[0-9]{1,6}) ?(%?)", text.strip())
    if not found or (number := Decimal(found[1])) > 100:
        raise BadInput(f"{quoted(text)} is not a share. Write it like 90% or 0.9.")
    return number / 100 if found[2] or number > 1 else number


def _wanted(name: str, metavar: str, about: str) -> Any:
    return text_option(name, metavar, about, "Request")


def _request(
    affinities: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RULE", help="Rules on labels, such as 'compute.gflops>1000' or gpu:in:nvidia."
        ),
    ] = None,
    gpu: Annotated[
        list[str] | None, _wanted("--gpu", "MODEL", "Such as 4090. Repeat for any of several.")
    ] = None,
    count: Annotated[int | None, _wanted("--count", "N", "At least this many cards.")] = None,
    vram: Annotated[str | None, _wanted("--vram", "SIZE", "At least this much for each card: 80GB.")] = None,
    interconnect: Annotated[str | None, _wanted("--interconnect", "KIND", "Such as nvlink.")] = None,
    access: Annotated[str | None, _wanted("--access", "MODE", "passthrough, mig, vgpu or shared.")] = None,
    vcpu: Annotated[int | None, _wanted("--vcpu", "N", "At least this many processors.")] = None,
    ram: Annotated[str | None, _wanted("--ram", "SIZE", "At least this much memory: 64GB.")] = None,
    disk: Annotated[str | None, _wanted("--disk", "SIZE", "At least this much storage: 500GB.")] = None,
    cuda: Annotated[str | None, _wanted("--cuda", "VERSION", "At least this CUDA: 12.4.")] = None,
    max_price: Annotated[str | None, _wanted("--max-price", "USD", "For the whole lease, per hour.")] = None,
    in_stock: Annotated[
        bool, typer.Option("--in-stock", help="Leave out unknown stock.", rich_help_panel="Request")
    ] = False,
    min_reliability: Annotated[
        str | None,
        _wanted("--min-reliability", "SHARE", "Of its leases, the seller finished this many: 90%."),
    ] = None,
    jobs: Annotated[
        bool, typer.Option("--jobs", help="Only sellers that run jobs for you.", rich_help_panel="Request")
    ] = False,
    use: Annotated[list[str] | None, _wanted("--use", "K=V", "The label K must equal V.")] = None,
) -> RequestJson:
    from gpumarket.market.search.request import Request
    from gpumarket.records.fields import Fields

    equalities = ["=".join(split_pair("--use", pair)) for pair in use or ()]
    request = given(
        gpu=gpu or None,
        count=count,
        vram_mb=typed("--vram", vram, typed_size_mb),
        interconnect=typed("--interconnect", interconnect, str.lower),
        access=typed("--access", access, str.lower),
        vcpu=vcpu,
        ram_mb=typed("--ram", ram, typed_size_mb),
        disk_gb=typed("--disk", disk, lambda text: -(-typed_size_mb(text) // 1024)),
        cuda=cuda,
        max_price=typed("--max-price", max_price, exact_usd),
        min_reliability=typed("--min-reliability", min_reliability, _share),
        jobs=jobs or None,
        in_stock=in_stock or None,
        affinities=[*(affinities or ()), *equalities] or None,
    )
    Request.read(Fields(request))  # A bad request is bad input even when no node is running.
    return cast(RequestJson, request)


def takes_request(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of a request, in place of its parameter `request`."""
    shared = inspect.signature(_request).parameters
    context, *own = (p for p in inspect.signature(command).parameters.values() if p.name != "request")

    @wraps(command)
    def with_request(**values: Any) -> None:
        command(request=_request(**{name: values.pop(name) for name in shared}), **values)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (context, *shared.values(), *own)]
    with_request.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_request.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_request
