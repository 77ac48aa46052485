"""The pubsub service: reads each peer's gossip, has it judged once, and forwards it with back-pressure."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Set

import trio
from google.protobuf.message import DecodeError
from libp2p.abc import INetStream
from libp2p.exceptions import BaseLibp2pError
from libp2p.peer.id import ID
from libp2p.pubsub.pb import rpc_pb2
from libp2p.pubsub.pubsub import Pubsub
from libp2p.pubsub.rpc_queue import RpcQueue
from libp2p.pubsub.validators import signature_validator
from typing_extensions import override

from gpumarket.market.interest import Interest
from gpumarket.net.addresses import key_of
from gpumarket.net.libp2p_patches.frames import Frames
from gpumarket.net.libp2p_patches.host import GuardedHost
from gpumarket.net.libp2p_patches.pipe import set_window
from gpumarket.net.libp2p_patches.router import Router
from gpumarket.net.libp2p_patches.short_topic import ShortTopic
from gpumarket.ports.network import MAX_GOSSIP_BYTES, Judge, Subscriber, Verdict
from gpumarket.records.errors import BadInput

log = logging.getLogger(__name__)

QUEUE_MESSAGES = 128  # For each peer. The default of 32 drops the rest of a burst.
SLOW_PEER_S = 5.0
# For the request that a connection was made for, over the streams and the sync of gossip.
HEAD_START_S = 0.05
MAX_RPC_BYTES = 2**20
WINDOW_BYTES = 2**20
MAX_SEEN = 200_000

_CONTROL_ROOM = 64


class Gossip(Pubsub):
    router: Router

    def __init__(
        self,
        host: GuardedHost,
        topic: str,
        short_topic: str,
        kept: Set[ID],
        counts: Counter[str],
        admits: Callable[[str], bool],
    ) -> None:
        super().__init__(host, Router(topic, kept, counts), allowed_topics={topic})
        # The default starts at the time in seconds, so after a quick restart peers drop "duplicates".
        self.counter = time.time_ns()
        self.topic = topic
        self.judge: Judge | None = None  # Until a node has subscribed, no message is taken or forwarded.
        self.join_watchers: list[Callable[[str], None]] = []
        self.followers: dict[ID, str] = {}
        self._short = ShortTopic(short_topic)
        self._subscribers: dict[str, ID] = {}  # To the short topic, once the streams both ways are ready.
        self._is_wanted = True
        self._subscribing = trio.Lock()
        self._admits = admits
        self._swarm = host.swarm
        self._counts = counts
        self._bans = host.swarm.bans
        self._greeting: set[ID] = set()
        self._swarm.fresh_start_watchers.append(self._forget)

    async def drained(self) -> None:
        while any(len(queue) for queue in self.peer_queues.values()):
            await trio.sleep(0.005)

    async def follow(self, is_wanted: bool) -> None:
        if is_wanted != self._is_wanted:
            self._is_wanted = is_wanted
            self._announce_short()  # First, or peers would send whole asks meanwhile.
        await self._review_subscription()

    def follows_all(self) -> bool:
        return self._is_wanted and not self._short.interest.is_narrow

    def subscribe_short(self, judge: Judge, interest: Interest) -> None:
        self._short.judge, self._short.interest, self.router.takes_short = (
            judge,
            interest,
            self._short.interests,
        )
        self._announce_short()
        for peer_id in self._short.interests:
            self.manager.run_task(self._note_follower, peer_id)
        self.manager.run_task(self._review_subscription)

    def subscribers(self) -> dict[str, Subscriber]:
        interests, mesh = self._short.interests, self.router.mesh.get(self.topic, ())
        return {key: Subscriber(interests[peer], peer in mesh) for key, peer in self._subscribers.items()}

    def tell(self, key: str, data: bytes) -> None:
        if peer_id := self._subscribers.get(key):
            self.router.send_rpc(peer_id, self._short.rpc(data))

    async def make_room_for_short(self, reading: ID | None = None) -> None:
        """A peer's reader never waits for that peer, whose own reader may be waiting for this node."""
        await self._make_room([peer_id for peer_id in self._subscribers.values() if peer_id != reading])

    def greet(self, peer_id: ID) -> None:
        if self.manager.is_running:
            self.manager.run_task(self._handle_new_peer_safe, peer_id)

    def strike(self, peer_id: ID) -> None:
        self._bans.strike(peer_id)
        if self._bans.is_banned(peer_id):
            self._counts["peers_banned"] += 1
            self.hang_up(peer_id)

    @override
    async def continuously_read_stream(self, stream: INetStream) -> None:
        # libp2p's own starts a task for each message without limit, verifies a peer record in each frame, and
        # dies with the host on a frame that is not protobuf.
        peer_id, frames = stream.muxed_conn.peer_id, Frames(stream, MAX_RPC_BYTES, WINDOW_BYTES // 4)
        set_window(stream, WINDOW_BYTES)
        try:
            while True:
                rpc = rpc_pb2.RPC.FromString(await frames.read())
                if (
                    stream.muxed_conn.is_closed
                ):  # Its last asks still count, but nothing would forget the rest.
                    rpc = rpc_pb2.RPC(publish=rpc.publish)
                for subscription in rpc.subscriptions[:100]:
                    if not self._short.note(peer_id, subscription):
                        self.handle_subscription(peer_id, subscription)
                if rpc.subscriptions:
                    await self._note_follower(peer_id)
                for message in rpc.publish:
                    if self._short.judge and list(message.topicIDs) == [self._short.name]:
                        await self._take_short(peer_id, self._short.judge, message.data)
                    else:
                        await self.push_msg(peer_id, message)
                if rpc.HasField("control"):
                    await self.router.handle_rpc(rpc, peer_id)
        except (BadInput, DecodeError):
            self._counts["rejected_frame"] += 1
            self._bans.strike(peer_id)
            self.hang_up(peer_id)
        except (BaseLibp2pError, EOFError):
            await stream.reset()

    @override
    async def push_msg(self, msg_forwarder: ID, msg: rpc_pb2.Message) -> None:
        # The judge takes the message itself. libp2p's subscription queue holds 32 and drops the rest.
        if msg_forwarder != self.my_id:
            if self._is_msg_seen(msg) or self._bans.is_banned(msg_forwarder):
                return
            verdict = self._verdict(msg_forwarder, msg)
            if verdict is Verdict.REJECT:
                self.strike(msg_forwarder)
            await trio.lowlevel.checkpoint()
            await self.make_room_for_short(msg_forwarder)
            if verdict is not Verdict.ACCEPT:
                return
        self._mark_msg_seen(msg)
        await self._make_room(self.router.targets(msg_forwarder, ID(msg.from_id)))
        await self.router.publish(msg_forwarder, msg)

    async def _take_short(self, peer_id: ID, judge: Judge, data: bytes) -> None:
        """It needs no signature and no id, since it goes no further than the connection that proves its sender."""
        if self._is_wanted and not self._bans.is_banned(peer_id):
            if len(data) > MAX_GOSSIP_BYTES or self._judged(judge, peer_id, data) is Verdict.REJECT:
                self.strike(peer_id)
            await trio.lowlevel.checkpoint()
            await self.make_room_for_short(peer_id)

    def _verdict(self, forwarder: ID, msg: rpc_pb2.Message) -> Verdict:
        if list(msg.topicIDs) != [self.topic] or self.topic not in self.topic_ids or not self.judge:
            return Verdict.IGNORE
        try:
            is_good = len(msg.data) <= MAX_GOSSIP_BYTES and len(msg.seqno) == 8 and signature_validator(msg)
        except Exception:  # It raises on a key that it cannot parse.
            is_good = False
        if not is_good:
            self._counts["rejected_envelope"] += 1
            return Verdict.REJECT
        self._mark_msg_seen(msg)  # Only now, or a forged copy could shadow the real message.
        return self._judged(self.judge, forwarder, msg.data)

    def _judged(self, judge: Judge, sender: ID, data: bytes) -> Verdict:
        try:
            return judge(key_of(sender) or "", data)
        except Exception:
            log.exception("a gossip message could not be judged")
            self._counts["internal_errors"] += 1
            return Verdict.IGNORE

    @override
    def _mark_msg_seen(self, msg: rpc_pb2.Message) -> None:
        super()._mark_msg_seen(msg)
        if self.seen_messages.length() > MAX_SEEN:  # Forgetting is safe: the book knows a duplicate ask.
            with self.seen_messages.lock:
                self.seen_messages.cache.clear()

    async def _make_room(self, peers: list[ID]) -> None:
        """Wait for full queues. A peer that stays behind is dropped, and syncs when it comes back."""
        deadline = trio.current_time() + SLOW_PEER_S
        while slow := [peer for peer in peers if len(self.peer_queues.get(peer) or ()) >= QUEUE_MESSAGES]:
            if trio.current_time() < deadline:
                await trio.sleep(0.005)
                continue
            for peer_id in slow:
                self._counts["slow_peers_dropped"] += 1
                self.hang_up(peer_id)

    @override
    async def handle_sending_messages(self, peer_id: ID, stream: INetStream, queue: RpcQueue) -> None:
        queue._queue.max_size = QUEUE_MESSAGES + _CONTROL_ROOM
        try:
            while (rpc := await queue.pop()) is not None:
                await Frames(stream, MAX_RPC_BYTES).write(rpc.SerializeToString())
        except Exception:
            # libp2p would open another stream, but forget that the peer follows the topic, and so never send
            # it anything again. A new connection starts both sides afresh.
            if self.peer_queues.get(peer_id) is queue:
                self.hang_up(peer_id)

    @override
    async def _handle_new_peer(self, peer_id: ID) -> None:
        key = key_of(peer_id) or ""
        # Two connections at once must not make two queues. Across a circuit, gossip would only load its relay.
        if peer_id in self._greeting or not (self._swarm.direct(key) and self._admits(key)):
            return
        self._greeting.add(peer_id)
        try:
            await trio.sleep(HEAD_START_S)
            await super()._handle_new_peer(peer_id)
        finally:
            self._greeting.discard(peer_id)
        await self._note_follower(peer_id)

    @override
    def get_hello_packet(self) -> rpc_pb2.RPC:
        hello = super().get_hello_packet()
        if self._short.judge and self._is_wanted:
            hello.subscriptions.insert(0, self._short.subscription(is_wanted=True))
        return hello

    def _announce_short(self) -> None:
        if self._short.judge:
            for peer_id in self.peers:
                self.router.send_rpc(
                    peer_id, rpc_pb2.RPC(subscriptions=[self._short.subscription(is_wanted=self._is_wanted)])
                )

    async def _review_subscription(self) -> None:
        """A node that follows some cards takes whole asks only while no follower can send it just those."""
        async with self._subscribing:
            has_no_choice = self.followers and self._subscribers.keys().isdisjoint(self.followers.values())
            is_wanted = self.follows_all() or bool(
                self._is_wanted and self._short.interest.models and has_no_choice
            )
            if is_wanted != (self.topic in self.topic_ids):
                await (self.subscribe if is_wanted else self.unsubscribe)(self.topic)
                for peer_id in [*self.followers]:
                    await self.router.graft(peer_id)

    async def _note_follower(self, peer_id: ID) -> None:
        key, is_ready = key_of(peer_id) or "", peer_id in self.peers
        interest = self._short.interests.get(peer_id) if self._short.judge and is_ready else None
        is_narrow = interest is not None and interest.is_narrow
        has_joined = is_narrow and key not in self._subscribers
        if interest is None:
            self._subscribers.pop(key, None)
        else:
            self._subscribers[key] = peer_id
        if is_narrow or not is_ready or peer_id not in self.peer_topics.get(self.topic, ()):
            if self.followers.pop(peer_id, None):
                self.router.mesh.get(self.topic, set()).discard(peer_id)
        elif peer_id not in self.followers:
            self.followers[peer_id], has_joined = key, True
            await self.router.graft(peer_id)
        if not self.follows_all():
            await self._review_subscription()
        for watcher in self.join_watchers if has_joined else ():
            watcher(key)

    @override
    async def handle_dead_peer_queue(self) -> None:
        # libp2p's own passes over a peer that has another connection, whichever of them carried gossip.
        async with self.dead_peer_receive_channel:
            self.event_handle_dead_peer_queue_started.set()
            async for peer_id in self.dead_peer_receive_channel:
                self._handle_dead_peer(peer_id)

    @override
    def _handle_dead_peer(self, peer_id: ID) -> None:
        if not self._swarm.direct(key_of(peer_id) or ""):
            self._forget(peer_id)
        elif peer_id in self.peers and self.peers[peer_id].muxed_conn.is_closed:
            self.hang_up(peer_id)  # Of two connections, the one that carried gossip has gone.

    def hang_up(self, peer_id: ID) -> None:
        self._forget(peer_id)
        if self.manager.is_running:
            self.manager.run_task(self._swarm.close_peer, peer_id)

    def _forget(self, peer_id: ID) -> None:
        if self.followers.pop(peer_id, None) and not self.follows_all() and self.manager.is_running:
            self.manager.run_task(self._review_subscription)
        self._short.interests.pop(peer_id, None)
        self._subscribers.pop(key_of(peer_id) or "", None)
        self.peers.pop(peer_id, None)
        if (queue := self.peer_queues.pop(peer_id, None)) is not None:
            queue.close()
        self._forget_all_subscriptions(peer_id)
        self.router.remove_peer(peer_id)
