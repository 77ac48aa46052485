"""Where a group landed: whether it has a network, its links, and what its buyer should be warned of."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from gpumarket.lease.links import Figures, format_latency
from gpumarket.records.money import short_usd
from gpumarket.records.units import format_bandwidth

# Past either of these, a step of data-parallel training mostly waits for the network.
SLOW_BPS = 100_000_000
SLOW_LATENCY_US = 50_000
_GRADIENT_BITS = 25_000_000 * 32  # About ResNet-50's.


class RankLink(NamedTuple):
    one: int  # The lesser rank.
    other: int
    figures: Figures


class OneMachine(NamedTuple):
    """An ask with as many cards as the whole group."""

    cards: int
    rate: int

    def __str__(self) -> str:
        return (
            f"One machine has {self.cards} such cards, for ${short_usd(self.rate)} an hour, and needs no network "
            f"between them. To take it, give --count {self.cards} in place of --nodes."
        )


class Placement(NamedTuple):
    has_network: bool = False
    # The ranks whose sellers are why it has none, though it wanted one.
    without_network: tuple[int, ...] = ()
    unmeasured: tuple[int, ...] = ()  # The ranks whose sellers took no part in measuring.
    links: tuple[RankLink, ...] = ()
    one_machine: OneMachine | None = None

    @classmethod
    def of(cls, kept: Sequence[Any]) -> Self:
        """From the nested lists that JSON makes of it."""
        has_network, without_network, unmeasured, links, one_machine = kept
        return cls(
            has_network,
            tuple(without_network),
            tuple(unmeasured),
            tuple(RankLink(one, other, Figures(*figures)) for one, other, figures in links),
            one_machine and OneMachine(*one_machine),
        )

    @property
    def latency_us(self) -> int | None:
        """The longest."""
        known = (link.figures.latency_us for link in self.links)
        return max((each for each in known if each is not None), default=None)

    @property
    def bandwidth_bps(self) -> int | None:
        """The least."""
        known = (link.figures.bandwidth_bps for link in self.links)
        return min((each for each in known if each is not None), default=None)

    def warnings(self, nodes: int) -> Iterator[tuple[str, str]]:
        """Each is a code and its words."""
        if self.without_network:
            yield (
                "no_network",
                f"The group has no private network, since {_sellers_of(self.without_network)} cannot give one. "
                "Its ranks reach each other only at ports named with --port, so torchrun, Ray and Dask will not "
                "connect. To insist on a network, add --network.",
            )
        if cut := [link for link in self.links if link.figures.latency_us is None]:
            more = f", nor could {len(cut) - 1} more of its pairs" if cut[1:] else ""
            yield (
                "unreachable",
                f"The sellers of ranks {cut[0].one} and {cut[0].other} could not reach each other{more}. "
                "With a limit such as --max-latency 200ms, such sellers are swapped out.",
            )
        if self.unmeasured:
            yield (
                "unmeasured",
                f"Not all links were measured, since {_sellers_of(self.unmeasured)} took no part. "
                "Release 0.1.0 cannot.",
            )
        if slow := self._slowness(nodes):
            yield (
                "slow_links",
                f"These links are too slow for ordinary data-parallel training: {slow}. They suit methods that "
                "synchronise seldom, such as local SGD or DiLoCo, and independent tasks.",
            )

    def _slowness(self, nodes: int) -> str | None:
        bandwidth_bps, latency_us = self.bandwidth_bps, self.latency_us
        if bandwidth_bps is not None and bandwidth_bps < SLOW_BPS:
            # In a ring all-reduce, each rank sends the gradients 2(n-1)/n times.
            step_s = 2 * (nodes - 1) / nodes * _GRADIENT_BITS / max(1, bandwidth_bps)
            return (
                f"at {format_bandwidth(bandwidth_bps)}, a model of 25 million parameters would exchange "
                f"gradients for {step_s:.0f} s at every step"
            )
        if latency_us is not None and latency_us > SLOW_LATENCY_US:
            return f"a round trip takes {format_latency(latency_us)}, and every step waits for several"
        return None


def _sellers_of(ranks: Sequence[int]) -> str:
    *others, last = map(str, ranks)
    return f"the sellers of ranks {', '.join(others)} and {last}" if others else f"the seller of rank {last}"
