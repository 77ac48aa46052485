"""Whether an offer satisfies a request, and at what size and price."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.offers.resources import disk_gb, size_supplying
from gpumarket.market.search.affinity import Affinity
from gpumarket.market.search.request import Request
from gpumarket.records.money import short_usd


class Quote(NamedTuple):
    size: Size
    rate: int | None  # Micro-dollars an hour. None when the offer has no hourly price in USD.


class Candidate(NamedTuple):
    offer: Offer
    free: Size | None  # What an ask has unleased. None for a descriptor's offer.
    quote: Quote | None  # None if no size on sale is large enough.


class Rule(NamedTuple):
    kind: str
    name: str  # As the buyer would type it.
    holds: Callable[[Candidate], bool]


def quote(offer: Offer, request: Request) -> Quote | None:
    """The size that a request would get, whatever else it asks."""
    size = size_supplying(offer, request.count, request.vcpu, request.ram_mb)
    return None if size is None else Quote(size, offer.pricing.rate(size))


def match(offer: Offer, free: Size | None, request: Request) -> Quote | None:
    return matcher(request)(offer, free)


def matcher(request: Request) -> Callable[[Offer, Size | None], Quote | None]:
    """`match`, for many offers."""
    tests = [rule.holds for rule in rules(request)]

    def matching(offer: Offer, free: Size | None) -> Quote | None:
        candidate = Candidate(offer, free, quote(offer, request))
        return candidate.quote if all(holds(candidate) for holds in tests) else None

    return matching


def rules(request: Request) -> list[Rule]:
    """Every condition of a request, in the order in which a person would narrow a list."""
    on_card = [Rule(kind, name, partial(_on_card, holds)) for kind, name, holds in card_rules(request)]
    return [*on_card, *other_rules(request)]


def card_rules(request: Request) -> Iterator[tuple[str, str, Callable[[Gpu], bool]]]:
    """The conditions that depend on the card alone."""
    if cards := request.cards:
        name = " ".join(f"--gpu {model}" for model in request.models)
        yield "model", name, lambda gpu: any(card.accepts(gpu.card, gpu.vram_mb) for card in cards)
    if (vram_mb := request.vram_mb) is not None:
        yield "vram", f"--vram {vram_mb / 1024:g}GB", lambda gpu: (gpu.vram_mb or 0) >= vram_mb
    if request.access is not None:
        yield "access", f"--access {request.access}", lambda gpu: gpu.access == request.access
    if (link := request.interconnect) is not None and request.count > 1:
        good = (link, "nvswitch") if link == "nvlink" else (link,)
        yield "interconnect", f"--interconnect {link}", lambda gpu: gpu.interconnect in good


def other_rules(request: Request) -> Iterator[Rule]:
    if (least_gb := request.disk_gb) is not None:
        yield Rule(
            "disk",
            f"--disk {least_gb}GB",
            lambda found: disk_gb(found.offer, for_jobs=request.jobs) >= least_gb,
        )
    for affinity in request.affinities:
        yield Rule("label", str(affinity), partial(_on_labels, affinity))
    vcpu = f" --vcpu {request.vcpu}" if request.vcpu else ""
    ram = f" --ram {request.ram_mb / 1024:g}GB" if request.ram_mb else ""
    yield Rule("size", f"--count {request.count}{vcpu}{ram}", lambda found: found.quote is not None)
    yield Rule("stock", "--in-stock" if request.in_stock else "stock", partial(_in_stock, request.in_stock))
    if request.max_rate is not None:
        yield Rule("price", f"--max-price {short_usd(request.max_rate)}", partial(_within, request.max_rate))


def _on_card(holds: Callable[[Gpu], bool], found: Candidate) -> bool:
    return holds(found.offer.gpu)


def _on_labels(affinity: Affinity, found: Candidate) -> bool:
    return affinity.holds(found.offer.labels)


def _in_stock(must_be_known: bool, found: Candidate) -> bool:
    offer, free, quoted = found
    if offer.hidden:
        return False
    if free is None:
        return offer.stock == "in_stock" or not must_be_known
    # An ask's free cards are its stock, signed minutes ago at most.
    return free.cards > 0 if quoted is None else quoted.size.fits_in(free)


def _within(max_rate: int, found: Candidate) -> bool:
    # With no size there is no price, and the rule on size is the one to blame.
    return found.quote is None or (found.quote.rate is not None and found.quote.rate <= max_rate)
