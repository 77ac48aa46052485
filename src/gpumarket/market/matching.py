"""Whether an offer satisfies a request, and at what size and price."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpumarket.market.gpu import Gpu
from gpumarket.market.offer import Offer
from gpumarket.market.pricing import Size
from gpumarket.market.request import Request
from gpumarket.records.money import short_usd


class Quote(NamedTuple):
    size: Size
    rate: int | None  # Micro-dollars an hour. None when the offer has no hourly price in USD.


class Rule(NamedTuple):
    """One condition of a request. `free` is what an ask has unleased, or None for a descriptor's offer."""

    name: str
    holds: Callable[[Offer, Size | None], bool]


def quote(offer: Offer, request: Request) -> Quote | None:
    """The size that a request would get, whatever else it asks."""
    size = offer.pricing.size_for(request.count, request.vcpu, request.ram_mb)
    return None if size is None else Quote(size, offer.pricing.rate(size))


def match(offer: Offer, free: Size | None, request: Request) -> Quote | None:
    return quote(offer, request) if all(rule.holds(offer, free) for rule in rules(request)) else None


def rules(request: Request) -> list[Rule]:
    """Every condition of a request, in the order in which a person would narrow a list."""
    found = [Rule(name, _on_gpu(holds)) for name, holds in card_rules(request)]
    if (disk_gb := request.disk_gb) is not None:
        found.append(Rule(f"--disk {disk_gb}GB", lambda offer, _: (offer.disk_gb or 0) >= disk_gb))
    found += [Rule(str(affinity), _on_offer(affinity.holds)) for affinity in request.affinities]
    found.append(Rule(_size_name(request), lambda offer, _: quote(offer, request) is not None))
    found.append(Rule("being in stock", lambda offer, free: _in_stock(offer, free, request)))
    if (max_rate := request.max_rate) is not None:
        found.append(Rule(f"--max-price {short_usd(max_rate)}", lambda o, _: _within(o, request, max_rate)))
    return found


def card_rules(request: Request) -> Iterator[tuple[str, Callable[[Gpu], bool]]]:
    """The conditions that depend on the card alone."""
    if cards := request.cards:
        name = " ".join(f"--gpu {model}" for model in request.models)
        yield name, lambda gpu: any(card.accepts(gpu.card, gpu.card_vram_mb) for card in cards)
    if (vram_mb := request.vram_mb) is not None:
        yield f"--vram {vram_mb / 1024:g}GB", lambda gpu: (gpu.vram_mb or 0) >= vram_mb
    if request.access is not None:
        yield f"--access {request.access}", lambda gpu: gpu.access == request.access
    if request.interconnect is not None and request.count > 1:
        good = (
            {request.interconnect, "nvswitch"} if request.interconnect == "nvlink" else {request.interconnect}
        )
        yield f"--interconnect {request.interconnect}", lambda gpu: gpu.interconnect in good


def _on_gpu(holds: Callable[[Gpu], bool]) -> Callable[[Offer, Size | None], bool]:
    return lambda offer, _: holds(offer.gpu)


def _on_offer(holds: Callable[..., bool]) -> Callable[[Offer, Size | None], bool]:
    return lambda offer, _: holds(offer.labels)


def _size_name(request: Request) -> str:
    vcpu = f" --vcpu {request.vcpu}" if request.vcpu else ""
    ram = f" --ram {request.ram_mb / 1024:g}GB" if request.ram_mb else ""
    return f"--count {request.count}{vcpu}{ram}"


def _in_stock(offer: Offer, free: Size | None, request: Request) -> bool:
    if offer.hidden:
        return False
    if free is None:
        return offer.stock == "in_stock" or not request.in_stock
    # An ask's free cards are its stock, signed minutes ago at most.
    quoted = quote(offer, request)
    return free.cards > 0 if quoted is None else quoted.size.fits_in(free)


def _within(offer: Offer, request: Request, max_rate: int) -> bool:
    quoted = quote(offer, request)
    return quoted is not None and quoted.rate is not None and quoted.rate <= max_rate
