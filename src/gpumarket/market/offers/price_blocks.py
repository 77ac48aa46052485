"""Reads an offer's `price` block and its three ranges into a price line."""

from fractions import Fraction
from math import gcd

from gpumarket.market.offers.pricing import Axis, Pricing
from gpumarket.records.bounds import MAX_CARDS
from gpumarket.records.errors import BadInput, quoted
from gpumarket.records.fields import Fields
from gpumarket.records.money import MAX_MICRO_USD, MICRO

MAX_VCPU = 2**20
MAX_RAM_MB = 2**32
INTERVALS = ("hour", "month", "year", "once")

_HOURS = {"hour": 1, "month": 720, "year": 8760}
_MAX_AMOUNT = 10**9
_LEAST_MB = 1024  # Anything smaller is far more likely to be a figure in GB.
_ABSENT = Fields({})


def read_pricing(offer: Fields, gpu: Fields, compute: Fields) -> tuple[Pricing, str | None]:
    """The price line, and what keeps the offer from being leased here, if anything does."""
    reader = _Reader(price := offer.block("price"))
    base = reader.hourly(price)
    count = gpu.integer("count", 1, MAX_CARDS) if "count" in gpu else 1
    memory = offer.block("memory") if "memory" in offer else _ABSENT
    ram_mb = read_mb(memory if "ram_mb" in memory else compute, "ram_mb", MAX_RAM_MB) or 0
    vcpu, cores = _amount(compute, "vcpu", MAX_VCPU), _amount(compute, "cores", MAX_VCPU)
    if "range" in gpu or "range" in memory or "range" in compute:
        cards, ram = (
            reader.axis(gpu, "count", count, MAX_CARDS),
            reader.axis(memory, "ram_mb", ram_mb, MAX_RAM_MB),
        )
        processors = reader.processors(compute, vcpu, cores)
        pricing = Pricing.of_axes(None if reader.obstacle else base, cards, processors, ram)
        most = pricing.rate(pricing.capacity) or 0
    else:
        pricing = Pricing(count, vcpu or cores, ram_mb, None if reader.obstacle else base[0], base[1])
        most = (pricing.base or 0) // pricing.divisor
    if most > MAX_MICRO_USD:
        raise BadInput("price: the largest size costs a billion dollars an hour or more.")
    if not reader.obstacle and "setup" in price and price.number("setup", _MAX_AMOUNT):
        return pricing, "price.setup is a fee, but a lease pays only for time. Put it into the hourly price."
    return pricing, reader.obstacle


def read_mb(block: Fields, key: str, most: int) -> int | None:
    """An amount of memory. Some files write 0 for unknown."""
    amount_mb = _amount(block, key, most)
    if 0 < amount_mb < _LEAST_MB:
        mend = f"For {amount_mb} GB write {amount_mb * 1024}."
        raise BadInput(f"{block.name(key)} is {amount_mb}, but it counts MiB. {mend}")
    return amount_mb or None


def _amount(block: Fields, key: str, most: int) -> int:
    return block.integer(key, 0, most) if key in block else 0


class _Reader:
    """Turns amounts into micro-dollars an hour, and remembers the first one that cannot be."""

    def __init__(self, base_price: Fields) -> None:
        self._base_price = base_price
        self.obstacle: str | None = None

    def hourly(self, price: Fields) -> tuple[int, int]:
        """As a ratio in its lowest terms."""
        # A range's price may leave its currency and interval to the offer's.
        currency = price if "currency" in price else self._base_price
        interval = price if "interval" in price else self._base_price
        if "amount" not in price:
            return self._cannot(f"{price.name('amount')} is missing. State a price, or 0 to give it away.")
        over, under = price.exact("amount", _MAX_AMOUNT).as_integer_ratio()
        if "currency" not in currency:
            return self._cannot(f'{price.name("currency")} is missing. Add "currency": "USD".')
        if "interval" not in interval:
            return self._cannot(f'{price.name("interval")} is missing. Add "interval": "hour".')
        if (code := currency.text("currency")) != "USD":
            name = currency.name("currency")
            return self._cannot(
                f"{name} is {quoted(code)}, but leases settle in USD. State the price in USD."
            )
        if (hours := _HOURS.get(interval.choice("interval", INTERVALS))) is None:
            name = interval.name("interval")
            return self._cannot(f'{name} is "once", but a lease pays for time. State a price per hour.')
        common = gcd(over * MICRO, under * hours)
        return over * MICRO // common, under * hours // common

    def axis(self, block: Fields, key: str, stated: int, most: int) -> Axis:
        if "range" not in block:
            return Axis(stated)
        span = block.block("range")
        if "key" in span:
            span.choice("key", (key,))
        least = span.integer("min", 1, most)
        step = span.integer("step", 1, most) if "step" in span else 1
        steps = range(least, span.integer("max", least, most) + 1, step)
        price = span.block("price")
        if "amount" not in price:
            price.refuse("amount", f"what each further unit of {key} adds to the price")
        per = price.integer("per", 1, most) if "per" in price else 1
        over, under = self.hourly(price)
        return Axis(stated or least, steps, Fraction(over, under * per))

    def processors(self, compute: Fields, vcpu: int, cores: int) -> Axis:
        if "range" not in compute or compute.block("range").raw.get("key") != "cores":
            return self.axis(compute, "vcpu", vcpu or cores, MAX_VCPU)
        # Requests count processors, so a range over cores is scaled by the threads of one core.
        axis = self.axis(compute, "cores", cores, MAX_VCPU)
        threads = max(1, vcpu // axis.stated)
        steps = range(axis.steps.start * threads, axis.steps[-1] * threads + 1, axis.steps.step * threads)
        return Axis(axis.stated * threads, steps, axis.micro_usd_per_unit_hour / threads)

    def _cannot(self, why: str) -> tuple[int, int]:
        self.obstacle = self.obstacle or why
        return 0, 1
