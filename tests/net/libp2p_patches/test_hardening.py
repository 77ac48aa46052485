"""Each workaround in gpumarket.net, against real py-libp2p."""

import struct
from contextlib import AsyncExitStack

import pytest
import trio
import trio.testing
from libp2p import new_host
from libp2p.crypto import ed25519, secp256k1
from libp2p.peer.peerinfo import info_from_p2p_addr
from libp2p.pubsub.pb import rpc_pb2
from libp2p.security.insecure.transport import PLAINTEXT_PROTOCOL_ID, InsecureTransport
from libp2p.stream_muxer.yamux.yamux import FLAG_SYN, TYPE_DATA, TYPE_WINDOW_UPDATE, YAMUX_HEADER_FORMAT
from libp2p.utils.varint import encode_varint_prefixed
from multiaddr import Multiaddr

from gpumarket.market.interest import EVERYTHING
from gpumarket.net.addresses import Endpoint, peer_id_of
from gpumarket.net.libp2p_patches import connection, gossip, host, router, swarm
from gpumarket.net.network import short_topic_of
from gpumarket.net.transport import streams
from gpumarket.ports.network import MAX_FRAME_BYTES, NoAnswer
from gpumarket.records.errors import CannotDo
from tests.support.hosts import start_host, until

MESHSUB = "/meshsub/1.1.0"
ECHO = "/test/echo/1"


async def echo(_, data):
    return data


async def ask(caller, server, data=b"hello", addrs=None):
    addrs = addrs or server.network.addrs()
    return await caller.network.request(server.key, ECHO, data, addrs=addrs, timeout_ms=30_000)


async def raw_stream(sender, receiver, protocol=MESHSUB):
    return await sender.network.host.new_stream(peer_id_of(receiver.key), [protocol])


async def send_rpc(sender, receiver, **fields):
    stream = await raw_stream(sender, receiver)
    await stream.write(encode_varint_prefixed(rpc_pb2.RPC(**fields).SerializeToString()))


def muxed(one, other):
    return one.network.host.swarm.get_connections(peer_id_of(other.key))[0].muxed_conn


def go_deaf(one, other):
    """Its socket stays open, but it reads nothing more, like a frozen process."""
    muxed(one, other).secured_conn.read = lambda _=None: trio.sleep_forever()


async def still_hears(nursery, target):
    await (await start_host(nursery, target)).network.publish(b"still here")
    await until(lambda: b"still here" in [data for _, data in target.heard])


@pytest.fixture
async def pair(nursery):
    target = await start_host(nursery)
    target.network.serve(ECHO, echo)
    return target, await start_host(nursery, target)


@pytest.mark.parametrize("kind", ["plaintext", "secp256k1"])
async def test_only_noise_with_an_ed25519_key_is_let_in(nursery, kind):
    target = await start_host(nursery)
    keys = (ed25519 if kind == "plaintext" else secp256k1).create_new_key_pair()
    security = {PLAINTEXT_PROTOCOL_ID: InsecureTransport(keys)} if kind == "plaintext" else None
    stranger = new_host(key_pair=keys, sec_opt=security)
    async with stranger.run([]):
        with pytest.raises(Exception, match="failed to upgrade"):
            await stranger.get_network().dial_addr(*_where(target))
    assert not target.network.host.get_connected_peers()


def _where(target):
    info = info_from_p2p_addr(Multiaddr(target.network.addrs()[0]))
    return info.addrs[0], info.peer_id


@pytest.mark.parametrize("frame", [encode_varint_prefixed(b"\xff" * 40), b"\xff\xff\xff\xff\x7f"])
async def test_a_frame_that_is_not_protobuf_or_too_long_is_counted(nursery, pair, frame):
    target, sender = pair
    await (await raw_stream(sender, target)).write(frame)
    await until(lambda: target.counts["rejected_frame"])
    await still_hears(nursery, target)


async def test_a_message_with_an_unparsable_key_is_counted(nursery, pair):
    target, sender = pair
    message = rpc_pb2.Message(
        data=b"x", topicIDs=[target.network.gossip.topic], from_id=b"\x12\x20" + bytes(32), seqno=bytes(8),
        signature=b"s", key=b"\xff\xff",
    )  # fmt: skip
    await send_rpc(sender, target, publish=[message])
    await until(lambda: target.counts["rejected_envelope"])
    assert not target.heard
    await still_hears(nursery, target)


async def test_a_forged_copy_does_not_shadow_the_real_message(pair):
    target, sender = pair
    pubsub = sender.network.gossip
    seqno = (pubsub.counter + 1).to_bytes(8, "big")
    forged = rpc_pb2.Message(
        topicIDs=[pubsub.topic], from_id=pubsub.my_id.to_bytes(), seqno=seqno, signature=b"s"
    )
    await send_rpc(sender, target, publish=[forged])
    await until(lambda: target.counts["rejected_envelope"])
    await sender.network.publish(b"real")
    await until(lambda: target.heard)


async def test_a_judge_that_raises_stops_only_that_message(nursery, pair):
    target, sender = pair
    target.network.gossip.judge = lambda *_: 1 / 0
    await sender.network.publish(b"x")
    await until(lambda: target.counts["internal_errors"])
    target.network.gossip.judge = target.judge
    await still_hears(nursery, target)


async def test_bytes_that_are_no_protocol_name_stop_only_their_stream(pair):
    target, sender = pair
    stream = await sender.network.host.swarm.new_stream(peer_id_of(target.key))
    await stream.write(encode_varint_prefixed(b"\xff\xfe\n"))
    await until(lambda: target.counts["streams_failed"])
    assert await ask(sender, target) == b"hello"


async def test_a_peer_cannot_make_the_router_remember_topics(pair):
    target, sender = pair
    prunes = [rpc_pb2.ControlPrune(topicID=f"topic-{n}") for n in range(50)]
    haves = [rpc_pb2.ControlIHave(topicID=f"topic-{n}") for n in range(50)]
    stream = await raw_stream(sender, target)
    control = rpc_pb2.RPC(control=rpc_pb2.ControlMessage(prune=prunes, ihave=haves))
    marker = rpc_pb2.RPC(publish=[rpc_pb2.Message(topicIDs=[target.network.gossip.topic])])
    await stream.write(b"".join(encode_varint_prefixed(rpc.SerializeToString()) for rpc in (control, marker)))
    await until(lambda: target.counts["rejected_envelope"])
    assert not target.network.gossip.router.back_off
    assert not target.network.gossip.router.ihave_message_limits


async def test_a_port_that_another_node_holds_is_refused(nursery):
    first, second = await start_host(nursery), await start_host(nursery)
    with pytest.raises(CannotDo, match="is in use"):
        await second.network.listen(Endpoint("ip4", "127.0.0.1", first.network.listening.port))


async def test_every_address_is_tried_and_a_failure_blocks_nobody(nursery):
    server, other, caller = [await start_host(nursery) for _ in range(3)]
    server.network.serve(ECHO, echo)
    wrong = f"{other.network.listening}/p2p/{peer_id_of(server.key)}"
    with pytest.raises(NoAnswer, match="another node answers there"):
        await ask(caller, server, addrs=[wrong])
    assert await ask(caller, server, addrs=["/not/an/address", wrong, *server.network.addrs()]) == b"hello"


async def test_an_address_in_the_peerstore_is_never_dialled_unasked(nursery):
    node, other = await start_host(nursery), await start_host(nursery)
    addr, peer_id = _where(other)
    swarm = node.network.host.swarm
    swarm.peerstore.add_addrs(peer_id, [addr], 600)
    await swarm.auto_connector.maybe_connect()
    swarm.auto_connector.record_disconnect(swarm.self_id)
    assert not swarm.auto_connector._recent_disconnects
    with pytest.raises(Exception, match="not connected"):
        await swarm.dial_peer(peer_id)
    assert not swarm.get_connections()


async def test_visitors_who_left_hold_no_place(nursery):
    server, caller = await start_host(nursery), await start_host(nursery)
    server.network.host.swarm.limit = 2
    server.network.serve(ECHO, echo)
    for _ in range(4):
        assert await ask(caller, server) == b"hello"
        await caller.network.host.disconnect(peer_id_of(server.key))
        await until(lambda: not server.network.host.swarm._inbound_limiter.borrowed_tokens)


async def test_a_silent_peer_is_dropped(nursery, monkeypatch):
    monkeypatch.setattr(connection, "PING_EVERY_S", 0.05)
    monkeypatch.setattr(connection, "SILENCE_S", 1.0)
    node = await start_host(nursery)
    frozen = await start_host(nursery, node)
    old = muxed(node, frozen)
    go_deaf(frozen, node)
    await until(lambda: old.is_closed)


async def test_the_successor_of_a_frozen_peer_gets_gossip_at_once(nursery, monkeypatch):
    monkeypatch.setattr(swarm, "SAME_MOMENT_S", 0)
    monkeypatch.setattr(connection, "PING_EVERY_S", 3600)
    node = await start_host(nursery)
    frozen = await start_host(nursery, node)
    go_deaf(frozen, node)
    await node.network.publish(b"wakes the last read")
    successor = await start_host(nursery, node, identity=frozen.identity)
    await node.network.publish(b"news")
    await until(lambda: (node.key, b"news") in successor.heard)


async def test_a_peer_that_stops_reading_is_dropped_and_holds_up_nobody(nursery, monkeypatch):
    monkeypatch.setattr(gossip, "QUEUE_MESSAGES", 4)
    monkeypatch.setattr(gossip, "SLOW_PEER_S", 2.0)
    node = await start_host(nursery)
    frozen, healthy = await start_host(nursery, node), await start_host(nursery, node)
    go_deaf(frozen, node)
    for n in range(20):
        await node.network.publish(bytes([n]) * 60_000)
    await until(lambda: len(healthy.heard) == 20)
    assert node.counts["slow_peers_dropped"] and not node.counts["gossip_unsent"]


async def test_a_call_that_is_cancelled_while_writing_spares_the_connection(pair):
    target, sender = pair
    conn = muxed(sender, target)
    raw = conn.secured_conn.conn.read_writer.read_write_closer
    write = raw.write
    assert await ask(sender, target) == b"hello"
    with trio.CancelScope() as scope:

        async def cancel_first(data):
            scope.cancel()
            await write(data)

        raw.write = cancel_first
        await ask(sender, target)
    raw.write = write
    assert await ask(sender, target) == b"hello"
    assert muxed(sender, target) is conn


async def test_a_peer_that_ignores_the_window_is_cut_off(pair, monkeypatch):
    monkeypatch.setattr(connection, "MAX_BUFFERED_BYTES", 200_000)
    target, sender = pair
    target.network.host.set_stream_handler("/never/read", lambda _: trio.sleep_forever())
    stream, conn = await raw_stream(sender, target, "/never/read"), muxed(target, sender)
    frame = struct.pack(YAMUX_HEADER_FORMAT, 0, TYPE_DATA, 0, stream.muxed_stream.stream_id, 60_000) + bytes(
        60_000
    )
    for _ in range(4):
        await muxed(sender, target)._write_frame(frame)
    await until(lambda: conn.is_closed)


async def test_a_full_set_of_stalled_streams_holds_one_window_each_and_spares_the_connection(pair):
    async def flood(_, stream):
        while True:
            await stream.send(bytes(MAX_FRAME_BYTES))

    target, caller = pair
    target.network.serve_streams("/test/flood/1", flood)
    conn, most = muxed(caller, target), streams.MAX_STREAMS_PER_PEER
    async with AsyncExitStack() as held:
        for _ in range(most):
            opened = caller.network.open_stream(target.key, "/test/flood/1", addrs=[])
            await (await held.enter_async_context(opened)).receive()
        await until(lambda: sum(not s.recv_window for s in conn.streams.values()) == most or conn.is_closed)
        assert await ask(caller, target) == b"hello"
        assert not conn.is_closed
        assert max(map(len, conn.stream_buffers.values())) <= streams.WINDOW_BYTES


async def test_streams_past_the_limit_are_refused(pair):
    target, sender = pair
    for n in range(host.MAX_STREAMS_PER_CONNECTION + 1):
        await muxed(sender, target)._write_frame(
            struct.pack(YAMUX_HEADER_FORMAT, 0, TYPE_DATA, FLAG_SYN, 1001 + 2 * n, 0)
        )
    await until(lambda: target.counts["streams_refused"])


async def test_a_link_that_the_user_named_carries_gossip_between_full_meshes(nursery, monkeypatch):
    monkeypatch.setattr(router, "DEGREE", 1)
    left = await start_host(nursery)
    await start_host(nursery, left)
    right = await start_host(nursery, await start_host(nursery), left)
    for one, other in ((left, right), (right, left)):
        mesh = one.network.gossip.router.mesh[one.network.gossip.topic]
        await until(lambda mesh=mesh, other=other: peer_id_of(other.key) in mesh)


async def test_a_node_of_another_market_is_no_peer(nursery):
    node = await start_host(nursery)
    node.network.serve(ECHO, echo)
    other = await start_host(nursery, node, market="other", wait=False)
    await other.network.publish(b"elsewhere")
    assert await ask(other, node) == b"hello"
    assert not node.network.peers() and not other.network.peers() and not node.heard


async def test_the_centre_of_a_star_prunes_no_leaf(nursery):
    centre = await start_host(nursery)
    for _ in range(20):
        await start_host(nursery, centre)
    pubsub = centre.network.gossip
    await until(lambda: len(pubsub.router.mesh[pubsub.topic]) == 20)
    _, pruned = pubsub.router.mesh_heartbeat()
    assert not pruned


async def test_small_messages_get_their_window_back_in_batches(pair):
    target, caller = pair
    await ask(caller, target)
    secured, kinds = muxed(target, caller).secured_conn, []
    write = secured.write
    secured.write = lambda frame: kinds.append(frame[1]) or write(frame)
    for _ in range(100):  # More than a window in all.
        assert await ask(caller, target, bytes(4000)) == bytes(4000)
    assert 0 < kinds.count(TYPE_WINDOW_UPDATE) < 60


async def test_a_stream_that_was_reset_leaves_nothing_behind(nursery, monkeypatch):
    monkeypatch.setattr(connection, "PING_EVERY_S", 0.05)
    target = await start_host(nursery)
    target.network.serve(ECHO, echo)
    caller = await start_host(nursery, target)
    for _ in range(20):
        stream = await raw_stream(caller, target, ECHO)
        await stream.write(b"\1x")
        await stream.read(2)
        await stream.reset()
    await until(lambda: len(muxed(target, caller).stream_events) < 10)


async def test_a_subscription_that_is_read_after_its_peer_has_gone_is_not_kept(pair):
    target, sender = pair
    pubsub, gone = target.network.gossip, trio.Event()
    pubsub.subscribe_short(target.judge, EVERYTHING)
    pubsub.make_room_for_short = lambda *_: gone.wait()
    topics = (f"{short_topic_of('test')}/T4", pubsub.topic)
    rpcs = (
        rpc_pb2.RPC(publish=[rpc_pb2.Message(data=b"x", topicIDs=[short_topic_of("test")])]),
        rpc_pb2.RPC(subscriptions=[rpc_pb2.RPC.SubOpts(subscribe=True, topicid=each) for each in topics]),
    )
    stream = await raw_stream(sender, target)
    await stream.write(b"".join(encode_varint_prefixed(rpc.SerializeToString()) for rpc in rpcs))
    await until(lambda: target.heard)
    await sender.stop()
    await until(lambda: not target.network.peers())
    gone.set()
    await trio.testing.wait_all_tasks_blocked()
    assert not pubsub._short.interests and not pubsub.peer_topics.get(pubsub.topic)


async def test_two_peers_with_full_queues_for_each_other_go_on_reading(pair, monkeypatch):
    monkeypatch.setattr(gossip, "QUEUE_MESSAGES", 2)

    async def flood(sender, receiver):
        await until(sender.network.subscribers)
        for _ in range(60):
            sender.network.tell(receiver.key, bytes(60_000))
        await until(lambda: len(receiver.heard) == 60 or sender.counts["slow_peers_dropped"])

    async with trio.open_nursery() as nursery:
        for one, other in (pair, pair[::-1]):
            one.network.subscribe_short(one.judge, EVERYTHING)
            nursery.start_soon(flood, one, other)
    assert not any(each.counts["slow_peers_dropped"] for each in pair)
