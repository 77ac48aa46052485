"""The seller's side of a proof's stream. It runs our own kernels for a lease's buyer, and for nobody else."""

import logging
from collections.abc import Callable

import trio
from attrs import define

from gpumarket.jobs.wire import Wire
from gpumarket.lease.lease import Lease
from gpumarket.lease.messages import NO_SUCH_LEASE, Code
from gpumarket.lease.proof_result import CANNOT_PROVE, Obstacle
from gpumarket.market.offers.offer import Offer
from gpumarket.node.seller.card_work import CardWork
from gpumarket.node.seller.conversation import MESSAGE_WITHIN_S, converse
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import Stream
from gpumarket.ports.prover import Prover
from gpumarket.proof.floor import BANDWIDTH_MARGIN, SPEED_MARGIN, Floor, floor_of
from gpumarket.proof.plan import Plan, plan_for
from gpumarket.proof.responder import MAX_MESSAGE_BYTES
from gpumarket.rate_limits import RateLimit, RateLimiter
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import Fields
from gpumarket.records.keys import short_id
from gpumarket.records.packing import unpack
from gpumarket.records.record import read_id

log = logging.getLogger(__name__)

PROOF_WITHIN_S = 90
START_WITHIN_MS = 30_000  # After a proof. The other members of its group may still be at theirs.
# Seconds in which all of an offer's cards were being proved.
EACH_KEY = RateLimit(at_once=120, per_second=0.15)
STRANGERS = RateLimit(at_once=240, per_second=0.2)
_LEAST_CHARGE_S = 1


@define(eq=False, slots=False)
class ProofServer:
    """Serves one proof at a time for each lease, within its buyer's allowance, and no longer than the lease lasts."""

    _clock: Clock
    _prover: Prover
    _live_leases: LiveLeases
    _card_work: CardWork
    _is_known: Callable[[str], bool]

    def __attrs_post_init__(self) -> None:
        self._limiter = RateLimiter(self._clock, self._is_known, EACH_KEY, STRANGERS)
        self._proving: set[str] = set()

    async def serve(self, peer: str, stream: Stream) -> None:
        await converse(stream, lambda wire, first: self._prove(wire, self._admitted(peer, first)))

    def _admitted(self, peer: str, first: Fields) -> Lease:
        if (lease := self._live_leases.granted_to(peer, first.parsed("lease", read_id))) is None:
            raise CannotDo(Code.UNKNOWN_LEASE, NO_SUCH_LEASE)
        if lease.ended:
            raise _ended()
        if not (lease.agreement.claimed and lease.agreement.claimed.can_prove):
            raise CannotDo(Obstacle.UNSUPPORTED, "this lease's offer promised no proof.")
        self._require_no_job(lease)
        if lease.id in self._proving:
            raise CannotDo(Obstacle.BUSY, "another proof of this lease is under way.")
        self._limiter.take(peer, _LEAST_CHARGE_S * self._share_of(lease), "this buyer")
        return lease

    async def _prove(self, wire: Wire, lease: Lease) -> None:
        began_ms, has_finished = self._clock.steady_ms(), False
        self._proving.add(lease.id)
        try:
            with self._card_work.until_it_ends(lease), trio.fail_after(PROOF_WITHIN_S):
                await wire.tell(ready=True)
                await self._answer_rounds(wire, lease)
                has_finished = True
        finally:
            self._proving.discard(lease.id)
            took_s = (self._clock.steady_ms() - began_ms) / 1000
            self._limiter.charge(
                lease.agreement.buyer, max(0, took_s - _LEAST_CHARGE_S) * self._share_of(lease)
            )
        if not has_finished:
            raise _ended()

    async def _answer_rounds(self, wire: Wire, lease: Lease) -> None:
        assert lease.agreement.claimed
        message, cards = await _next_message(wire), self._card_work.targets(lease)
        _check_plan(message, lease.agreement.claimed)
        async with self._card_work.holding(lease):
            self._require_no_job(lease)
            self._live_leases.keep_reserved(lease.id, 1000 * PROOF_WITHIN_S)
            try:
                with self._card_work.loading(cards):
                    async with self._prover.session(cards, lease.id) as session:
                        answer = await session.answer(message)
                        while not session.is_done:
                            await wire.put(answer)
                            answer = await session.answer(await _next_message(wire))
            except CannotDo as error:
                # Its words may name this machine's files.
                log.warning("the cards of the lease %s could not be proved: %s", short_id(lease.id), error)
                raise CannotDo(CANNOT_PROVE, "the cards could not do the work.") from None
            finally:
                self._live_leases.keep_reserved(lease.id, START_WITHIN_MS)
        await wire.put(answer)  # Only now, so that the buyer's next step finds the cards free.

    def _require_no_job(self, lease: Lease) -> None:
        if self._live_leases.has_container(lease.id):
            raise CannotDo(Obstacle.JOB_RUNNING, "a job is using the cards.")

    def _share_of(self, lease: Lease) -> float:
        offer = lease.agreement.claimed
        return min(1, lease.agreement.size.cards / offer.pricing.capacity.cards) if offer else 1


async def _next_message(wire: Wire) -> bytes:
    try:
        with trio.fail_after(MESSAGE_WITHIN_S):
            message = await wire.take()
    except CannotDo:
        raise BadInput("the buyer has broken off.") from None
    if len(message) > MAX_MESSAGE_BYTES:
        raise BadInput(f"a message of a proof has at most {MAX_MESSAGE_BYTES} bytes.")
    return message


def _check_plan(message: bytes, offer: Offer) -> None:
    """Against the claim with no margin, so that a later release may raise its floors."""
    plan, floor = Plan.read(Fields(unpack(message))), floor_of(offer)
    memory_mb = offer.gpu.vram_mb or floor.memory_mb
    most = plan_for(Floor(floor.flops * SPEED_MARGIN, floor.bytes_per_s * BANDWIDTH_MARGIN, memory_mb), 1)
    if plan.side > most.side or plan.pages > most.pages or plan.walks > most.walks:
        raise BadInput("the plan asks for more than the offer claims.")


def _ended() -> CannotDo:
    return CannotDo(Obstacle.ENDED, "the lease has ended.")
