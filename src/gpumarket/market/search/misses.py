"""Why nothing matched: what each rule removed, the nearest misses, and likely slips of the finger."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice

from gpumarket.market.offers.card_table import SIZES_GB
from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.offers.labels import STANDARD_KEYS
from gpumarket.market.offers.names import CardName, parse_name
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.offers.resources import disk_gb, supplied
from gpumarket.market.search.affinity import Affinity
from gpumarket.market.search.matching import Candidate, Rule, quote, rules
from gpumarket.market.search.request import Request
from gpumarket.market.steps import ASKS_AT_ONCE, Steps
from gpumarket.records.errors import quoted, suggestion
from gpumarket.records.money import short_usd

_KNOWN_CHIPS = [chip for chips in SIZES_GB.values() for chip in chips]
# The first that are seen. In alphabetical order, one seller could supply them all.
_MAX_SUGGESTED_FROM = 2000


@dataclass(frozen=True)
class Misses:
    considered: int
    removed: list[tuple[str, int]]  # Each offer is counted under the first rule that it fails.
    nearest: list[str]
    suggestions: list[str]


class _Near:
    """The offers that fail one rule alone: how many, the cheapest, and the most that any has."""

    def __init__(self) -> None:
        self.count = self.priced = self.vram_mb = self.disk_gb = 0
        self.rate: int | None = None
        self.size = Size(0)

    def add(self, found: Candidate, kind: str, request: Request) -> None:
        offer, _, priced = found
        self.count += 1
        if priced and priced.rate is not None:
            self.priced += 1
            self.rate = priced.rate if self.rate is None else min(self.rate, priced.rate)
        if kind == "size":
            self.size = Size(*map(max, self.size, supplied(offer, offer.pricing.capacity)))
        elif kind == "vram":
            self.vram_mb = max(self.vram_mb, offer.gpu.vram_mb or 0)
        elif kind == "disk":
            self.disk_gb = max(self.disk_gb, disk_gb(offer, for_jobs=request.jobs))


class _Spellings:
    """The cards and labels that offers have, from which to guess at a slip."""

    def __init__(self, request: Request) -> None:
        self.cards: dict[CardName, None] = {}
        self.unseen = dict(zip(request.models, request.cards, strict=True))  # Models that no offer is of.
        self.keys: dict[str, object] = {}
        # For each rule `KEY=VALUE` that no offer meets, the values that its label has.
        self.values: dict[Affinity, dict[str, None]] = {
            rule: {} for rule in request.affinities if rule.op == "="
        }
        self._gpus: set[Gpu] = set()

    def add(self, offer: Offer) -> None:
        if (gpu := offer.gpu) not in self._gpus:
            self._gpus.add(gpu)
            if len(self.cards) < _MAX_SUGGESTED_FROM:
                self.cards[gpu.card] = None
            self.unseen = {
                name: card for name, card in self.unseen.items() if not card.accepts(gpu.card, gpu.vram_mb)
            }
        self.keys.update(offer.labels)
        for rule, values in [*self.values.items()]:
            if rule.holds(offer.labels):
                del self.values[rule]
            elif len(values) < _MAX_SUGGESTED_FROM:
                values.update(dict.fromkeys(offer.labels.get(rule.key, ())))


def explain(offers: Iterable[tuple[Offer, Size | None]], request: Request) -> Steps[Misses]:
    wanted, seen, considered = rules(request), _Spellings(request), 0
    removed, only_this = [0] * len(wanted), [_Near() for _ in wanted]
    for considered, (offer, free) in enumerate(offers, 1):
        seen.add(offer)
        candidate = Candidate(offer, free, quote(offer, request))
        if failed := [at for at, rule in enumerate(wanted) if not rule.holds(candidate)]:
            removed[failed[0]] += 1
        if len(failed) == 1:
            only_this[failed[0]].add(candidate, wanted[failed[0]].kind, request)
        if not considered % ASKS_AT_ONCE:
            yield
    nearest = [_nearest(rule, near) for rule, near in zip(wanted, only_this, strict=True) if near.count]
    return Misses(
        considered=considered,
        removed=[(rule.name, count) for rule, count in zip(wanted, removed, strict=True) if count],
        nearest=nearest[::-1][:3],  # The last rules, price and stock, are the easiest to give up.
        suggestions=[*_model_slips(seen), *_label_slips(request, seen)],
    )


def _nearest(rule: Rule, near: _Near) -> str:
    """A sentence about the offers that fail this rule alone."""
    price = "" if near.rate is None else f" at {short_usd(near.rate)} and up"
    count = near.priced if rule.kind == "price" and near.priced else near.count
    lead = f"{count} match" + ("es" if count == 1 else "")
    if rule.kind == "price":
        return f"{lead}{price or ', but with no hourly price in USD'}."
    if rule.kind == "stock":
        return f"{lead}{price}, but not known to be in stock at that size."
    if rule.kind == "size":
        most = near.size
        parts = [f"{most.cards} card" + ("s" if most.cards > 1 else "")]
        parts += [f"{most.vcpu} processors"] if "--vcpu" in rule.name else []
        parts += [f"{most.ram_mb * 10 // 1024 / 10:g}GB of memory"] if "--ram" in rule.name else []
        return f"{lead} with at most {' and '.join(parts)}."
    if near.vram_mb:
        return f"{lead} with at most {near.vram_mb / 1024:g}GB,{price}.".replace(",.", ".")
    if near.disk_gb:
        return f"{lead} with at most {near.disk_gb}GB of disk,{price}.".replace(",.", ".")
    return f"{lead} without {rule.name},{price}.".replace(",.", ".")


def _model_slips(seen: _Spellings) -> Iterator[str]:
    cards = [*seen.cards]
    for model, asked in seen.unseen.items():
        # Relatives on sale are the best guess. A real card that nobody sells is no slip.
        relatives = dict.fromkeys(card.title for card in cards if asked.chip and card.chip == asked.chip)
        guesses = sorted([*relatives][:3])
        guesses = guesses or ([] if asked.sizes_gb else _spelt_alike(model, asked, cards))
        guess = f" Did you mean {' or '.join(map(quoted, guesses))}?" if guesses else ""
        yield f"No offer is of the card {quoted(model)}.{guess}"


def _spelt_alike(model: str, asked: CardName, cards: list[CardName]) -> list[str]:
    typed = asked.chip or model.lower()
    for known in (cards, [parse_name(chip) for chip in _KNOWN_CHIPS]):
        plain = [replace(card, form=None, suffixes=frozenset()) for card in known]
        titles = {card.chip: card.title for card in plain if card.chip}
        titles |= {
            word: word for card in known for word in (*card.words, card.vendor) if word and not asked.chip
        }
        swapped = [chip for chip in titles if sorted(chip) == sorted(typed)]
        if close := swapped or get_close_matches(typed, titles, n=1, cutoff=0.7):
            return [titles[close[0]]]
    return []


def _label_slips(request: Request, seen: _Spellings) -> Iterator[str]:
    keys = seen.keys
    for affinity in request.affinities:
        key = affinity.key
        if key not in keys:
            known = sorted({*STANDARD_KEYS, *islice(keys, _MAX_SUGGESTED_FROM)})
            longer = [other for other in known if key in other.split(".")]
            guess = f" Did you mean {quoted(longer[0])}?" if longer and key not in known else ""
            yield f"No offer has the label {quoted(key)}.{guess or ('' if key in known else suggestion(key, known))}"
        elif guess := suggestion(affinity.value, sorted(seen.values.get(affinity, ()))):
            yield f"No offer has {affinity}.{guess}"
