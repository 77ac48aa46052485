"""The processors, memory and disk that a lease gets: as its size says, or as its offer's job terms do."""

from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size


def supplied(offer: Offer, size: Size) -> Size:
    """Job terms fill in what the size leaves unstated. A detected offer states only what comes with one card."""
    if (terms := offer.jobs) is None:
        return size
    _, vcpu, ram_mb = Size(0) if offer.is_detected else size
    return Size(size.cards, vcpu or terms.vcpu_each * size.cards, ram_mb or terms.ram_mb_each * size.cards)


def size_supplying(offer: Offer, cards: int, vcpu: int | None, ram_mb: int | None) -> Size | None:
    """The smallest size on sale that supplies at least this. What comes with each card takes more cards."""
    if terms := offer.jobs:
        capacity = offer.pricing.capacity
        if vcpu and (offer.is_detected or not capacity.vcpu):
            cards, vcpu = max(cards, -(-vcpu // terms.vcpu_each)), None
        if ram_mb and (offer.is_detected or not capacity.ram_mb):
            cards, ram_mb = max(cards, -(-ram_mb // terms.ram_mb_each)), None
    return offer.pricing.size_for(cards, vcpu, ram_mb)


def disk_gb(offer: Offer, *, for_jobs: bool) -> int:
    """A job is held to the job terms, however large the machine's disks are."""
    stated = offer.disk_gb or 0
    if offer.jobs is None:
        return stated
    return max(offer.jobs.disk_mb // 1024, 0 if for_jobs else stated)
