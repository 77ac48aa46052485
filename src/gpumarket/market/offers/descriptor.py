"""Files of offers: one offer, a list of them, or an OpenServer descriptor."""

from dataclasses import dataclass
from typing import Self

from gpumarket.records.errors import BadInput, quoted
from gpumarket.records.fields import Fields

MAX_FILE_BYTES = 16 * 2**20
MAX_FILE_VALUES = 2_000_000
MAX_OFFERS = 50_000


@dataclass(frozen=True, slots=True)
class Descriptor:
    """The offers are still as they were written, so that one bad one need not spoil the others."""

    offers: list[object]
    provider: str | None = None
    updated: str | None = None

    @classmethod
    def read(cls, document: object) -> Self:
        if isinstance(document, list):
            document = {"offers": document}
        if not isinstance(document, dict):
            raise BadInput(
                f"it is {quoted(document)}, but must be an offer, a list of offers or a descriptor."
            )
        if "offers" not in document and ("provider" not in document or "name" in document):
            return cls([document])
        fields = Fields(document)
        provider = fields.block("provider")
        name = provider.maybe("name", provider.text)
        return cls(fields.items("offers", MAX_OFFERS), name, fields.maybe("updated", fields.text))


def describe_offer(written: object, position: int) -> str:
    """How a message names an offer that may be malformed."""
    name = (written.get("id") or written.get("name")) if isinstance(written, dict) else None
    return f"offer {quoted(name)}" if isinstance(name, str) else f"offer {position + 1}"
