"""The `gpu` block of an offer, as OpenGPU defines it."""

import re
from dataclasses import replace
from typing import Self

from msgspec import Struct

from gpumarket.market.offers.card_table import VENDOR_OF_WORD
from gpumarket.market.offers.names import CardName, boxed_vram_mb, parse_name
from gpumarket.market.offers.price_blocks import read_mb
from gpumarket.market.offers.slices import Slice, slice_in
from gpumarket.records.bounds import ACCESS_MODES, INTERCONNECTS
from gpumarket.records.fields import Fields

MAX_VRAM_MB = 2**24
_RUNTIME = re.compile(r"(cuda|rocm)[^0-9]{0,12}([0-9]+(?:\.[0-9]+)*)")


class Gpu(Struct, frozen=True, cache_hash=True):
    model: str  # As the seller spelt it.
    card: CardName
    vram_mb: int | None  # What one buyer gets: the size on the box, or less for a slice.
    interconnect: str | None
    access: str | None
    driver: str | None
    runtime: str | None

    @classmethod
    def read(cls, block: Fields) -> Self:
        model = block.text("model", 128)
        card = parse_name(model)
        if card.vendor is None and "vendor" in block:
            card = replace(card, vendor=VENDOR_OF_WORD.get(block.text("vendor").lower()))
        stated_mb = read_mb(block, "vram_mb", MAX_VRAM_MB)
        card_vram_mb = boxed_vram_mb(card, stated_mb) if stated_mb else None
        access = block.choice("access", ACCESS_MODES) if "access" in block else None
        if named := _named_slice(block):
            access = access if access in ("mig", "vgpu") else named.access
        vram_mb = named.vram_mb if named else _share_mb(block, card, card_vram_mb)
        is_part = named or ("fraction" in block and block.number("fraction", 1) < 1)
        return cls(
            model=model,
            card=replace(card, memory_gb=None) if is_part else card,  # That is the whole card's.
            vram_mb=vram_mb,
            interconnect=block.choice("interconnect", INTERCONNECTS) if "interconnect" in block else None,
            access="shared" if is_part and access in (None, "passthrough") else access,
            driver=block.maybe("driver", block.text),
            runtime=_runtime(block.text("runtime"), card) if "runtime" in block else None,
        )

    @property
    def is_slice(self) -> bool:
        return self.access in ("mig", "vgpu", "shared")

    @property
    def title(self) -> str:
        """For a list that has no column for the access, in which a slice must not pass for a whole card."""
        if not self.is_slice:
            return self.model
        size = f"{self.vram_mb / 1024:.3g}GB " if self.vram_mb else ""
        return f"{self.model} ({size}slice)"


def _runtime(text: str, card: CardName) -> str:
    """Such as "cuda 12.4". A bare version is that of the vendor's own runtime."""
    if found := _RUNTIME.search(text.lower()):
        return f"{found[1]} {found[2]}"
    own = {"amd": "rocm ", "intel": "oneapi "}.get(card.vendor or "", "")
    return own + text if text[0].isdigit() else text


def _named_slice(block: Fields) -> Slice | None:
    if "profile" in block:
        if named := slice_in(block.text("profile")):
            return named
        if block.raw.get("access") == "mig":
            block.refuse("profile", 'a MIG profile such as "1g.10gb"')
    return slice_in(block.text("model"))  # As nvidia-smi names one.


def _share_mb(block: Fields, card: CardName, card_vram_mb: int | None) -> int | None:
    if "fraction" not in block:
        return card_vram_mb
    fraction = block.number("fraction", 1)
    if not fraction:
        block.refuse("fraction", "above 0")
    if card_vram_mb is None:
        return None
    # Some sellers state the slice's memory, and others the card's. For a card of unknown size, taking it
    # as the card's never promises too much.
    sizes_mb = [size_gb * 1024 for size_gb in card.sizes_gb]
    is_share_already = sizes_mb and card_vram_mb not in sizes_mb and card_vram_mb < max(sizes_mb)
    return card_vram_mb if is_share_already else int(card_vram_mb * fraction)
