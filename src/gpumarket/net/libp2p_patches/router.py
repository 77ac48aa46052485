"""Gossipsub's routing, set up for a market: one topic, star-shaped graphs, and no silent drops."""

from collections import Counter, defaultdict
from collections.abc import Container, Set

import trio
from libp2p.peer.id import ID
from libp2p.pubsub.gossipsub import PROTOCOL_ID_V11, GossipSub
from libp2p.pubsub.pb import rpc_pb2
from typing_extensions import override

from gpumarket.net.libp2p_patches.swarm import MAX_RELAY_CONNECTIONS

DEGREE = 8
_REPLAYED = 32
_LONGEST_REST_S = 15


class Router(GossipSub):
    def __init__(self, topic: str, kept: Set[ID], counts: Counter[str]) -> None:
        super().__init__(
            # Version 1.2 loses a third of a burst to its own IDONTWANT traffic.
            protocols=[PROTOCOL_ID_V11],
            degree=DEGREE,
            degree_low=DEGREE,
            # A small market is a star. A leaf that its hub prunes has nobody else, so none is ever pruned.
            degree_high=MAX_RELAY_CONNECTIONS,
            heartbeat_interval=1,  # The default is 120 s, and adaptive gossip would raise it again.
            adaptive_gossip_enabled=False,
            eclipse_protection_enabled=False,  # It prunes peers that share an address, as a LAN's do.
            spam_protection_enabled=False,  # It drops all past 10 messages a second. The book has quotas.
        )
        self.scorer = None  # Scores cannot tell "ignore" from "reject", and a reconnection clears them.
        self.takes_short: Container[ID] = ()  # These get no message of the topic, and hear of none.
        self._topic = topic
        self._kept = kept
        self._counts = counts
        self._stirred = trio.Event()

    def targets(self, forwarder: ID, origin: ID) -> list[ID]:
        """Our own messages go to every follower, as version 1.1 advises. Others' go along the mesh."""
        assert self.pubsub
        own = forwarder == self.pubsub.my_id
        peers = self.pubsub.peer_topics.get(self._topic, ()) if own else self.mesh.get(self._topic, ())
        return [peer for peer in peers if peer not in (forwarder, origin) and peer not in self.takes_short]

    @override
    async def publish(self, msg_forwarder: ID, pubsub_msg: rpc_pb2.Message) -> None:
        # libp2p's own notes every message in a list that is never cleared, and attaches a signed peer record.
        self.mcache.put(pubsub_msg)
        self._stirred.set()
        rpc = rpc_pb2.RPC(publish=[pubsub_msg])
        for peer in self.targets(msg_forwarder, ID(pubsub_msg.from_id)):
            self.send_rpc(peer, rpc)

    @override
    async def send_recent_messages(self, peer_id: ID, topic: str) -> None:
        # This covers the moment between a peer's sync and its place in the mesh. libp2p's own writes past the
        # queue, so that two frames can interleave.
        for message_id in () if peer_id in self.takes_short else self.mcache.window(topic)[:_REPLAYED]:
            if message := self.mcache.get(message_id):
                self.send_rpc(peer_id, rpc_pb2.RPC(publish=[message]))

    @override
    def gossip_heartbeat(self) -> defaultdict[ID, dict[str, list[bytes]]]:
        told = super().gossip_heartbeat()
        return defaultdict(dict, {peer: ids for peer, ids in told.items() if peer not in self.takes_short})

    @override
    async def _emit_control_msgs(
        self,
        peers_to_graft: dict[ID, list[str]],
        peers_to_prune: dict[ID, list[str]],
        peers_to_gossip: dict[ID, dict[str, list[bytes]]],
    ) -> None:
        # Only the heartbeat calls this. With no message to tell of, it rests here until the mesh may need it.
        self._stirred = stirred = trio.Event()
        await super()._emit_control_msgs(peers_to_graft, peers_to_prune, peers_to_gossip)
        if not (self.mcache.msgs or peers_to_graft):
            with trio.move_on_after(_LONGEST_REST_S):
                await stirred.wait()

    async def graft(self, peer_id: ID) -> None:
        """A link that the user asked for always carries gossip, even between two nodes with full meshes."""
        self._stirred.set()
        mesh = self.mesh.get(self._topic)
        if mesh is not None and (peer_id in self._kept or peer_id in mesh or len(mesh) < DEGREE):
            mesh.add(peer_id)
            await self.emit_graft(self._topic, peer_id)

    @override
    async def leave(self, topic: str) -> None:
        # The unsubscription says enough. A PRUNE would keep this node out of meshes for a while if it came back.
        self.mesh.pop(topic, None)

    @override
    async def on_peer_subscribed(self, peer_id: ID, topic: str) -> None:
        """`graft` does this, once the streams in both directions are ready."""

    @override
    async def handle_rpc(self, rpc: rpc_pb2.RPC, sender_peer_id: ID) -> None:
        # libp2p keeps a table entry for each topic that a peer names, and dials the peers named in a PRUNE.
        control = rpc_pb2.ControlMessage(
            ihave=[item for item in rpc.control.ihave if item.topicID == self._topic],
            iwant=rpc.control.iwant,
            graft=[item for item in rpc.control.graft if item.topicID in self.mesh][:1],
            prune=[
                rpc_pb2.ControlPrune(topicID=self._topic, backoff=min(item.backoff, 600))
                for item in rpc.control.prune
                if item.topicID == self._topic
            ][:1],
        )
        self._stirred.set()
        await super().handle_rpc(rpc_pb2.RPC(control=control), sender_peer_id)

    @override
    def remove_peer(self, peer_id: ID) -> None:
        super().remove_peer(peer_id)
        self._stirred.set()
        self.back_off.get(self._topic, {}).pop(peer_id, None)

    @override
    def _handle_dropped_rpc(self, peer_id: ID, rpc: rpc_pb2.RPC, reason: str) -> None:
        self._counts["gossip_unsent"] += 1
        super()._handle_dropped_rpc(peer_id, rpc, reason)
