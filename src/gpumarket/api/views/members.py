"""A private market's members as JSON, from the operator's rows, the book and the hub. And this node's membership."""

from collections import defaultdict
from collections.abc import Mapping

from gpumarket.api.views.names import seller_name
from gpumarket.lease.hub.account import Summary
from gpumarket.market.ask import Ask
from gpumarket.market.book import is_on_sale
from gpumarket.node.node import Node
from gpumarket.node.private.operator import Operator
from gpumarket.records.errors import CannotDo
from gpumarket.records.money import format_usd
from gpumarket.schema import views
from gpumarket.schema.members import MemberJson, MembershipJson
from gpumarket.store.members import MemberRow


def operator_of(node: Node) -> Operator:
    if node.operator:
        return node.operator
    if node.context.is_private:
        raise CannotDo(
            "not_operator", "only the node that started this private market invites and lists members."
        )
    raise CannotDo(
        "not_private", "this market is open to all, so it has no members. `up --private` closes it."
    )


class MemberViews:
    """For one answer. It reads the book once, however many members it shows."""

    def __init__(self, node: Node, money: Mapping[str, Summary]) -> None:
        self._node, self._operator, self._money = node, operator_of(node), money
        self._online, self._now_ms = self._operator.sightings.look(), node.context.clock.now_ms()
        self._asks: defaultdict[str, list[Ask]] = defaultdict(list)
        for ask in node.book:
            if ask.expires_ms > self._now_ms:
                self._asks[ask.seller].append(ask)

    def shown(self, row: MemberRow) -> MemberJson:
        key, counts = row.key or "", self._operator.card_counts
        has, asks, rented_out = self._money.get(key), self._asks[key], counts.cards_from(key)
        # An ask with no free card is a withdrawal, unless the cards are rented.
        offers = [ask.offer for ask in asks if ask.offer and (is_on_sale(ask) or rented_out)]
        newest = max(asks, key=lambda ask: ask.seq, default=None)
        seen = [
            self._operator.sightings.last_ms(row),
            min(newest.created_ms, self._now_ms) if newest else None,
        ]
        waiting = "expired" if self._operator.invites.has_expired(row) else "invited"
        sells_as = seller_name(self._node, key, newest.name) if newest else None
        return {
            "name": row.name,
            "state": "revoked" if row.revoked else "member" if row.key else waiting,
            "key": row.key,
            "cards": counts.cards_of(key),
            "max_cards": row.max_cards,
            "credit_usd": format_usd(row.credit),
            "credited": bool(row.credited),
            "balance_usd": format_usd(has.balance) if has else None,
            "held_usd": format_usd(has.held) if has else None,
            "earned_usd": format_usd(has.earned) if has else None,
            "spent_usd": format_usd(has.spent) if has else None,
            "cashed_out_usd": format_usd(has.paid_out) if has else None,
            "cards_on_sale": sum(ask.free.cards for ask in asks if is_on_sale(ask)),
            "cards_rented_out": rented_out,
            "gpus": sorted(f"{offer.pricing.capacity.cards} x {offer.gpu.title}" for offer in offers),
            "last_seen_at": views.instant(max(filter(None, seen), default=None)),
            "online": key in self._online,
            "sells_as": None if sells_as == row.name else sells_as,
            "invite": row.invite,
        }


def membership_json(node: Node) -> MembershipJson | None:
    if (gate := node.gate) is None:
        return None
    own, key = gate.own, node.context.identity.key
    trouble = node.operator.credit_trouble if node.operator else gate.trouble
    state = "member" if gate.admits(key) else "revoked" if gate.is_revoked(key) else "none"
    return {
        "state": "operator" if node.operator else state,
        "operator": gate.operator,
        "name": own.name if own else None,
        "max_cards": own.max_cards if own else None,
        "expires_at": views.instant(own.expires_ms if own else None),
        "trouble": str(trouble) if trouble else None,
        "warning": gate.warning(),
    }
