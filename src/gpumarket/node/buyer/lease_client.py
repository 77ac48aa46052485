"""The buyer's line to its sellers."""

from collections import Counter
from collections.abc import Sequence

from attrs import define

from gpumarket.lease.agreement import Agreement
from gpumarket.lease.lease import Lease
from gpumarket.lease.messages import LEASE_PROTOCOL, Refusal, Report, read_answer
from gpumarket.market.ask import Ask
from gpumarket.node.gossip.feed import Feed
from gpumarket.ports.network import Network, NoAnswer
from gpumarket.records.errors import BadInput

TIMEOUT_MS = 5000


def addrs_of(feed: Feed, agreement: Agreement) -> Sequence[str]:
    """The book knows where the seller is now. The lease knows where it was."""
    return feed.book.addrs_of(agreement.seller) or agreement.record.fields.block("ask").texts("addrs", 16)


@define(eq=False, slots=False)
class LeaseClient:
    """Sends lease messages to sellers, and verifies their answers."""

    _network: Network
    _counts: Counter[str]
    _feed: Feed

    async def call(self, lease: Lease, message: bytes, timeout_ms: int | None = None) -> Report:
        """Raises `Refusal`, or `NoAnswer`, which an answer that makes no sense amounts to."""
        agreement = lease.agreement
        # Several attempts must fit into a credit window, or one lost message could end a lease.
        timeout_ms = timeout_ms or max(1000, min(TIMEOUT_MS, agreement.terms.credit_window_ms // 4))
        network = self._network
        answer = await network.request(
            agreement.seller,
            LEASE_PROTOCOL,
            message,
            addrs=addrs_of(self._feed, agreement),
            timeout_ms=timeout_ms,
        )
        try:
            report = read_answer(answer, lease)
        except Refusal as refusal:
            self._learn(refusal.ask)
            raise
        except BadInput as error:
            self._counts["bad_lease_answer"] += 1
            raise NoAnswer(f"its answer made no sense: {error}") from error
        self._learn(report.ask)
        return report

    def _learn(self, ask: Ask | None) -> None:
        if ask:
            self._feed.learn([ask.packed])
