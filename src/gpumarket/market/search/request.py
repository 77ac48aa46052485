"""What a buyer asks for."""

from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Self

from gpumarket.market.offers.gpu import ACCESS_MODES, INTERCONNECTS
from gpumarket.market.offers.images import Image
from gpumarket.market.offers.names import CardName, parse_name
from gpumarket.market.offers.price_blocks import MAX_CARDS
from gpumarket.market.search.affinity import Affinity
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.fields import Fields
from gpumarket.records.money import typed_usd

_MAX_RULES = 32
OVERRIDES = ("workdir", "entrypoint", "user")  # Of a job. An older seller would ignore them in silence.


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
    jobs: bool = False
    egress: bool = False
    overrides: bool = False
    image: Image | None = None
    term_ms: int | None = None  # The seller must not close before this has passed.

    @classmethod
    def read(cls, fields: Fields) -> Self:
        """From the JSON that the API takes. The caller refuses unknown keys, since it may add its own."""

        def amount(key: str) -> int | None:
            return fields.integer(key, 1) if key in fields else None

        one_model = isinstance(fields.raw.get("gpu"), str)
        models = (fields.text("gpu", 128),) if one_model else fields.texts("gpu", _MAX_RULES, 128)
        for model in models:
            if parse_name(model) == parse_name(""):
                raise BadInput(f"gpu: {quoted(model)} names no card. Write it like 4090 or H100.")
        rules = [Affinity.parse(rule) for rule in fields.texts("affinities", _MAX_RULES, 400)]
        overrides = fields.flag("overrides") or any(key in fields for key in OVERRIDES)
        return cls(
            models=models,
            count=fields.integer("count", 1, MAX_CARDS) if "count" in fields else 1,
            vram_mb=amount("vram_mb"),
            interconnect=fields.choice("interconnect", INTERCONNECTS) if "interconnect" in fields else None,
            access=fields.choice("access", ACCESS_MODES) if "access" in fields else None,
            vcpu=amount("vcpu"),
            ram_mb=amount("ram_mb"),
            disk_gb=amount("disk_gb"),
            max_rate=typed_amount(fields, "max_price"),
            jobs=fields.flag("jobs") or fields.flag("egress") or "image" in fields or overrides,
            overrides=overrides,
            egress=fields.flag("egress"),
            image=fields.parsed("image", Image.parse) if "image" in fields else None,
            term_ms=amount("term_ms"),
            in_stock=fields.flag("in_stock"),
            affinities=(*rules, *(fields.parsed("cuda", _cuda_rules) if "cuda" in fields else ())),
            min_reliability=fields.maybe("min_reliability", lambda key: fields.number(key, 1)) or None,
        )

    @property
    def cards(self) -> tuple[CardName, ...]:
        return tuple(map(parse_name, self.models))


def typed_amount(fields: Fields, key: str) -> int | None:
    """Micro-dollars, from a string such as "$0.40" or a JSON number."""
    if key not in fields:
        return None
    value = fields.raw[key]
    with within(fields.name(key)):
        return typed_usd(f"{value:f}" if isinstance(value, Decimal) else str(value))


def _cuda_rules(version: str) -> tuple[Affinity, ...]:
    number = version.lower().removeprefix("cuda").strip()
    try:
        return (Affinity.parse(f"gpu.runtime>=cuda {number}"),)
    except BadInput:
        raise BadInput(f"{quoted(version)} is not a version. Write it like 12.4.") from None
