"""Penalties for peers that send provably bad data. They outlast a reconnection, unlike libp2p's scores."""

from collections import OrderedDict

import trio
from libp2p.peer.id import ID

STRIKES = 3
REMEMBER_S = 600.0
_MAX_PEERS = 10_000


class Bans:
    def __init__(self) -> None:
        self._strikes: OrderedDict[ID, tuple[int, float]] = OrderedDict()

    def strike(self, peer_id: ID) -> None:
        self._strikes[peer_id] = (self._count(peer_id) + 1, trio.current_time())
        self._strikes.move_to_end(peer_id)
        if len(self._strikes) > _MAX_PEERS:
            self._strikes.popitem(last=False)

    def is_banned(self, peer_id: ID) -> bool:
        return self._count(peer_id) >= STRIKES

    def _count(self, peer_id: ID) -> int:
        count, last = self._strikes.get(peer_id, (0, 0.0))
        return count if trio.current_time() - last < REMEMBER_S else 0
