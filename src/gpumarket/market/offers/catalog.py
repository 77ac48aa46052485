"""Another provider's descriptor, read for comparison. Its offers cannot be rented here."""

from dataclasses import dataclass
from itertools import islice
from typing import Self

from msgspec.structs import replace

from gpumarket.market.offers.descriptor import Descriptor, describe_offer
from gpumarket.market.offers.offer import Offer, gpu_block, read_offer
from gpumarket.market.offers.slips import slips_in
from gpumarket.market.offers.tidy import tidy_offer
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.fields import Fields
from gpumarket.records.jsontext import dump_json
from gpumarket.records.units import read_iso

MAX_OFFER_CHARACTERS = 65_536


@dataclass(frozen=True)
class Catalog:
    source: str
    provider: str | None
    offers: list[Offer]
    warnings: list[str]  # Of offers that were skipped, and of keys that look like slips.

    @classmethod
    def read(cls, source: str, document: object) -> Self:
        descriptor = Descriptor.read(document)
        is_one_offer = descriptor.offers == [document]
        offers: dict[str, Offer] = {}
        warnings = []
        try:
            updated_ms = read_iso(descriptor.updated) if descriptor.updated else None
        except BadInput as error:
            updated_ms = None
            warnings.append(f"{source}: updated: {error} It is taken as unstated.")
        for position, written in enumerate(descriptor.offers):
            try:
                with within(describe_offer(written, position)):
                    fields = Fields(tidy_offer(written))
                    if gpu_block(fields) is None and not is_one_offer:
                        continue  # A provider may sell other things too.
                    if len(text := dump_json(written)) > MAX_OFFER_CHARACTERS:
                        raise BadInput(f"it has more than {MAX_OFFER_CHARACTERS:,} characters.")
                    offer = read_offer(fields, text)
                    if offer.id in offers:
                        raise BadInput(f"an earlier offer has the id {quoted(offer.id)} too.")
            except BadInput as error:
                if is_one_offer:
                    raise
                warnings.append(f"{source}: skipped {error}")
            else:
                name = describe_offer(written, position)
                warnings += [f"{source}: {name}: {slip}" for slip in islice(slips_in(written), 8)]
                offers[offer.id] = (
                    replace(offer, updated_ms=updated_ms) if offer.updated_ms is None else offer
                )
        return cls(source, descriptor.provider, list(offers.values()), warnings)
