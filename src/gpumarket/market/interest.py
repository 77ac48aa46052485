"""Which part of a market a node follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

from gpumarket.market.offers.names import CardName, parse_name
from gpumarket.records.errors import BadInput, quoted

if TYPE_CHECKING:
    from gpumarket.market.ask import Ask
    from gpumarket.market.offers.gpu import Gpu

MAX_FOLLOWED = 16
MAX_NAME = 64


@dataclass(frozen=True)
class Interest:
    models: tuple[str, ...] | None = None  # As in a request. None is the whole market, and () nothing of it.

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        """As the setting `follow` has them. No names are the whole market."""
        models = tuple(dict.fromkeys(each.strip() for name in names for each in name.split(",")))
        words = {model.lower() for model in models}
        if words <= {"all"} or words == {"none"}:
            return cls(() if "none" in words else None)
        if words & {"all", "none"}:
            raise BadInput('"all" and "none" cannot stand beside anything else.')
        if len(models) > MAX_FOLLOWED:
            raise BadInput(f"it names {len(models)} cards, but the limit is {MAX_FOLLOWED}.")
        for model in models:
            if not (len(model) <= MAX_NAME and model.isprintable() and any(map(str.isalnum, model))):
                raise BadInput(f"{quoted(model)} is not a card. Name one as for --gpu, or all, or none.")
        return cls(models)

    @property
    def is_narrow(self) -> bool:
        return self.models is not None

    def to_text(self) -> str:
        return "all" if self.models is None else ",".join(self.models) or "none"

    def wants(self, ask: "Ask | None") -> bool:
        return self.models is None or bool(ask and ask.offer and self.covers(ask.offer.gpu))

    def covers(self, gpu: "Gpu") -> bool:
        for card in self._cards:
            if card.chip in (None, gpu.card.chip) and card.accepts(gpu.card, gpu.vram_mb):
                return True
        return self.models is None

    def caveat(self, requested: Sequence[str] = ()) -> str | None:
        """What to tell whoever asks for these models, or for any, if the book cannot have all that would match."""
        outside = [model for model in requested if not self._includes(parse_name(model))]
        if self.models is None or (requested and not outside):
            return None
        followed = f"only {', '.join(self.models)}" if self.models else "no cards"
        unheard = f"every offer of {', '.join(outside)}" if outside else "the rest of the market"
        return (
            f"This node follows {followed}, so it does not hear of {unheard}. "
            "To change that, stop it and run `gpumarket up --follow all`, or name more cards."
        )

    def _includes(self, wanted: CardName) -> bool:
        return any(card.accepts(wanted, None) and card.form in (None, wanted.form) for card in self._cards)

    @cached_property
    def _cards(self) -> tuple[CardName, ...]:
        return tuple(map(parse_name, self.models or ()))


EVERYTHING = Interest()
