"""What a buyer asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

from gpumarket.market.offers.images import Image
from gpumarket.market.offers.names import CardName, parse_name
from gpumarket.market.search.affinity import Affinity
from gpumarket.records.bounds import NEED_TREES, OVERRIDES
from gpumarket.records.money import maybe_usd


@dataclass(frozen=True, slots=True)
class Request:
    models: tuple[str, ...] = ()  # Any of these, as the buyer spelt them.
    count: int = 1
    vram_mb: int | None = None
    interconnect: str | None = None
    access: str | None = None
    vcpu: int | None = None
    ram_mb: int | None = None
    disk_gb: int | None = None
    max_rate: int | None = None  # Micro-dollars an hour, for the whole lease.
    in_stock: bool = False
    affinities: tuple[Affinity, ...] = ()
    # These depend on who is asking, so the book's caller applies them.
    min_reliability: Fraction | None = None
    sellers: frozenset[str] = frozenset()  # Any of these keys. The API has resolved names and prefixes.
    detected: bool = False
    verified: bool = False  # The seller can give a proof, and must pass one before it is paid.
    by_price: bool = False
    jobs: bool = False
    egress: bool = False
    overrides: bool = False
    trees: bool = False
    sends_image: bool = False
    image: Image | None = None
    term_ms: int | None = None  # The seller must not close before this has passed.

    @classmethod
    def of(cls, order: Mapping[str, Any]) -> Self:
        """From the API's JSON, which has been checked."""
        get, cuda = order.get, [cuda_rule(order["cuda"])] if order.get("cuda") else []
        overrides = bool(get("overrides")) or any(get(key) is not None for key in OVERRIDES)
        trees = any(map(get, ("trees", *NEED_TREES)))
        return cls(
            **{
                name: get(name)
                for name in ("vram_mb", "interconnect", "access", "vcpu", "ram_mb", "disk_gb", "term_ms")
            },
            models=models_of(order),
            sellers=frozenset(sellers_of(order)),
            count=get("count") or 1,
            max_rate=maybe_usd(get("max_price")),
            in_stock=bool(get("in_stock")),
            affinities=tuple(map(Affinity.of, [*(get("affinities") or ()), *cuda])),
            min_reliability=Fraction(get("min_reliability") or 0) or None,
            detected=bool(get("detected")),
            verified=bool(get("verified")),
            by_price=bool(get("by_price")),
            jobs=bool(get("jobs") or get("egress") or get("image") or overrides or trees),
            egress=bool(get("egress")),
            overrides=overrides,
            trees=trees,
            sends_image=bool(get("send_image")),
            image=Image.of(order["image"]) if get("image") else None,
        )

    @property
    def cards(self) -> tuple[CardName, ...]:
        return tuple(map(parse_name, self.models))


def models_of(order: Mapping[str, Any]) -> tuple[str, ...]:
    return _one_or_several(order.get("gpu") or ())


def sellers_of(order: Mapping[str, Any]) -> tuple[str, ...]:
    return _one_or_several(order.get("seller") or ())


def _one_or_several(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def cuda_rule(version: str) -> str:
    return f"gpu.runtime>=cuda {version.lower().removeprefix('cuda').strip()}"
