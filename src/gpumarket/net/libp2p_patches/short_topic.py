"""The topic of short lists. They share gossipsub's streams, queues and mesh, but each goes only one hop."""

from attrs import define, field
from libp2p.peer.id import ID
from libp2p.pubsub.pb import rpc_pb2

from gpumarket.market.interest import EVERYTHING, MAX_FOLLOWED, MAX_NAME, Interest
from gpumarket.ports.network import Judge
from gpumarket.records.errors import BadInput


@define(eq=False)
class ShortTopic:
    """Owns what each peer has said that it follows. A subscription names that after the topic and a slash."""

    name: str
    # Until this node subscribes, it treats every peer as one that takes whole asks.
    judge: Judge | None = None
    interest: Interest = EVERYTHING  # This node's.
    interests: dict[ID, Interest] = field(factory=dict)

    def subscription(self, *, is_wanted: bool) -> rpc_pb2.RPC.SubOpts:
        return rpc_pb2.RPC.SubOpts(subscribe=is_wanted, topicid=f"{self.name}/{self.interest.to_text()}")

    def note(self, peer_id: ID, subscription: rpc_pb2.RPC.SubOpts) -> bool:
        """False if it is for another topic. Raises `BadInput` if it is malformed."""
        topic = subscription.topicid  # Bytes, if it is not UTF-8.
        if not (isinstance(topic, str) and topic.startswith(f"{self.name}/")):
            return False
        if len(text := topic[len(self.name) + 1 :]) > MAX_FOLLOWED * (MAX_NAME + 1):
            raise BadInput("it names too many cards.")
        if subscription.subscribe:
            self.interests[peer_id] = Interest.of([text])
        else:
            self.interests.pop(peer_id, None)
        return True

    def rpc(self, data: bytes) -> rpc_pb2.RPC:
        return rpc_pb2.RPC(publish=[rpc_pb2.Message(data=data, topicIDs=[self.name])])
