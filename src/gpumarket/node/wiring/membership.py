"""The parts of private/."""

import trio

from gpumarket.lease.jobs.group import PACKET_PROTOCOL
from gpumarket.lease.jobs.job import JOB_PROTOCOL, STREAM_PROTOCOL
from gpumarket.lease.messages import LEASE_PROTOCOL
from gpumarket.market.membership import MEMBERS_PROTOCOL
from gpumarket.node.context import Context
from gpumarket.node.private.hub_address import HubAddress
from gpumarket.node.private.member_gate import MemberGate
from gpumarket.node.private.operator import Operator
from gpumarket.node.wiring.tasks import start_all

# A lease that is under way is served to its end by its buyer's key alone, so that it is settled.
_OPEN_TO_ALL = (MEMBERS_PROTOCOL, LEASE_PROTOCOL, JOB_PROTOCOL, STREAM_PROTOCOL, PACKET_PROTOCOL)


class Membership:
    """Who belongs to a private market. In an open one there is no gate, and nobody is a member or revoked."""

    def __init__(self, context: Context) -> None:
        identity, market, clock, random = context.identity, context.market, context.clock, context.random
        network, store, hub, counts = context.network, context.store, context.hub, context.counts
        self._context = context
        self.gate: MemberGate | None = None
        self.operator: Operator | None = None
        if context.operator:
            self.gate = MemberGate(
                identity, market, clock, random, network, store, context.invite_code, counts, context.operator
            )
        if (gate := self.gate) and context.operator == identity.key:
            self.operator = Operator(identity, market, clock, random, store, context.grant, counts, gate)
        self._hub_address = HubAddress(clock, store, hub, gate) if hub and gate else None

    def admits(self, key: str) -> bool:
        return self.gate is not None and self.gate.admits(key)

    def is_revoked(self, key: str) -> bool:
        return self.gate is not None and self.gate.is_revoked(key)

    def has_share(self) -> bool:
        """Whether the operator limits how many cards this node may hold."""
        return self.gate is not None and self.gate.max_cards(self._context.identity.key) is not None

    def start(self, nursery: trio.Nursery) -> None:
        if self.operator:
            self._context.network.serve(MEMBERS_PROTOCOL, self.operator.answer)
        if self.gate:
            self._context.network.guard(self.gate, _OPEN_TO_ALL)
        start_all(nursery, self.operator or self.gate, self._hub_address)
