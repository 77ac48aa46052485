"""A lease from its proposal until it is told to start."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random

from attrs import define

from gpumarket.lease.agreement import Agreement, Limits
from gpumarket.lease.end import End, Reason
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.messages import Code, Refusal, Report, reserve_message, update_message
from gpumarket.lease.meter import Stopwatch
from gpumarket.lease.table import State
from gpumarket.market.search.index import Match
from gpumarket.node.buyer.budgets import Budgets
from gpumarket.node.buyer.lease_client import TIMEOUT_MS, LeaseClient
from gpumarket.node.buyer.payer import RETRY_MS
from gpumarket.node.buyer.payer_pool import PayerPool
from gpumarket.node.buyer.shortlist import Shortlist
from gpumarket.node.buyer.unused_holds import UnusedHolds
from gpumarket.node.core.journal import Journal
from gpumarket.node.core.wallet import Unfunded, Wallet
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import Identity
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store


class OwnTrouble(Refusal):
    """The seller got no hold, and the buyer's wallet shows why: too little is free, or the hub is down."""


@define(eq=False, slots=False)
class Reservations:
    """Saves each proposal before it is sent. Its caller then either starts it or abandons it."""

    _identity: Identity
    _clock: Clock
    _random: Random
    _store: Store
    _max_unused: int
    _journal: Journal
    _wallet: Wallet
    _holds: UnusedHolds
    _shortlist: Shortlist
    _client: LeaseClient
    _budgets: Budgets
    _payers: PayerPool

    def __attrs_post_init__(self) -> None:
        self._unsaved: list[tuple[Lease, End | None]] = []
        self._alarm = Alarm(self._clock)
        self._until_prune = 0
        self.in_doubt: set[str] = set()  # The proposals of all races that are under way.
        for lease in self._store.leases.open(Role.BUYER):
            if lease.state is State.PROPOSED:
                self.abandon(lease, Reason.LOST)

    async def agreement(self, match: Match, limits: Limits, *, use_hub: bool) -> Agreement:
        """Through the hub if the seller shares it, and otherwise in IOUs."""
        hub = self._wallet.hub.key if use_hub and self._shortlist.shares_hub(match.ask) else None
        nonce = self._random.randbytes(16).hex()
        agreement = Agreement.propose(self._identity, match, limits, self._clock.now_ms(), nonce, hub)
        if hub and (self.in_doubt or self._wallet.may_be_short(agreement)):
            try:
                await self._wallet.require_funds(agreement)
            except Unfunded:
                await self._holds.release_all()
                await self._wallet.require_funds(agreement)
        return agreement

    def save(self, proposals: Sequence[Lease], also: Callable[[], None] = lambda: None) -> list[Lease]:
        """All or none, each with its part of every budget."""

        def write() -> None:
            also()
            self._until_prune -= 1
            if self._until_prune < 0:
                self._until_prune = self._max_unused // 100
                self._store.leases.prune_unused(self._max_unused)

        return self._journal.commit_all([(None, lease) for lease in self._budgets.admit(proposals)], write)

    async def reserve(self, proposal: Lease, is_wanted: Callable[[], bool]) -> Lease:
        """Returns it as `start` takes it, or raises `Refusal` or `NoAnswer`."""
        try:
            report = await self._propose(proposal, is_wanted)
        except Refusal as refusal:
            if proposal.agreement.hub and refusal.code in (Code.UNFUNDED, Code.VETOED) and is_wanted():
                try:
                    await self._wallet.require_funds(proposal.agreement)
                except CannotDo as error:
                    raise OwnTrouble(refusal.code, str(refusal)) from error
            raise
        if report.state is not State.RESERVED or report.countersigned is None:
            raise Refusal(Code.TAKEN, "the reservation lapsed before its answer arrived.")
        return proposal.grant(report.countersigned).start()

    def start(
        self, reserved: Sequence[tuple[Lease, Lease]], also: Callable[[], None] | None = None
    ) -> list[Lease]:
        """All or none. Each is a proposal, and what has become of it."""
        stopwatch = Stopwatch(self._clock.boot, self._clock.steady_ms())
        try:
            leases = self._journal.commit_all(
                [(proposal, replace(lease, stopwatch=stopwatch)) for proposal, lease in reserved], also
            )
        except StoreError:
            for proposal, _ in reserved:
                self.abandon(proposal, Reason.LOST)
            raise
        for lease in leases:
            self._payers.drive(lease)
        return leases

    def abandon(self, proposal: Lease, reason: Reason) -> Lease:
        """It may be a reservation, which lapses unless `tell_end` comes first."""
        end = End.write(self._identity, proposal.agreement, reason, 0, self._clock.now_ms())
        self._close(proposal, end)
        return proposal.end(Role.BUYER, end)

    def forget(self, refused: Lease) -> None:
        """It was never a lease."""
        self._close(refused, None)

    async def tell_end(self, abandoned: Lease) -> None:
        if any(proposal.id == abandoned.id for proposal, _ in self._unsaved):
            return  # Only what is committed is announced.
        with suppress(Refusal, NoAnswer):
            await self._client.call(abandoned, update_message(abandoned))

    async def run(self) -> None:
        """Close the proposals that a full disk left open."""
        while True:
            await self._alarm.sleep()
            await self._clock.sleep(RETRY_MS)
            unsaved, self._unsaved = self._unsaved, []
            for proposal, end in unsaved:
                self._close(proposal, end)

    async def _propose(self, proposal: Lease, is_wanted: Callable[[], bool]) -> Report:
        message = reserve_message(proposal.agreement)
        try:
            return await self._client.call(proposal, message, TIMEOUT_MS)
        except NoAnswer:
            if not is_wanted():
                raise
            # Only the answer may have been lost, and the same record gets the same reservation.
            return await self._client.call(proposal, message, TIMEOUT_MS // 2)

    def _close(self, proposal: Lease, end: End | None) -> None:
        try:
            if end:
                self._journal.commit(proposal, replace(proposal.end(Role.BUYER, end), settled=True))
            else:
                with self._store.atomic():
                    self._store.leases.delete(proposal.id)
                self._holds.note(proposal)
        except StoreError:
            self._unsaved.append((proposal, end))
            self._alarm.ring()
