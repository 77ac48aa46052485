"""One behaviour, asked of the libp2p adapter and of the simulator's network."""

import random
from functools import partial

import pytest
import trio

from gpumarket.market.interest import EVERYTHING, Interest
from gpumarket.ports.network import MAX_FRAME_BYTES, MAX_GOSSIP_BYTES, NoAnswer, Verdict
from gpumarket.records.keys import Identity
from sim.fakes.clock import SimClock
from sim.fakes.fabric import Fabric, Weather
from sim.fakes.network import MemoryNetwork
from tests.support.hosts import Host, start_host, until

ECHO = "/test/echo/1"
LONG_MS = 30_000


class PlainTap:
    def gossip(self, data):
        return data

    def request(self, _peer, _protocol, data):
        return data

    def answer(self, _protocol, _request, data):
        return data

    def heard(self, _):
        pass

    failed = heard_short = heard


async def start_in_memory(nursery, fabric, *peers, identity=None, port=0):
    host = Host(identity or Identity(random.randbytes(32)))

    async def run(task_status):
        with host.scope:
            async with trio.open_nursery() as own:
                host.network = MemoryNetwork(fabric, host.key, SimClock(), own, PlainTap())
                host.network.receive(host.judge, host.joined.append)
                host.network.plug_in()
                for peer in peers:
                    fabric.link(host.key, peer.key)
                task_status.started()
                await trio.sleep_forever()
        host.network.close()
        host.gone.set()

    await nursery.start(run)
    return host


@pytest.fixture(params=["libp2p", "memory"])
async def start(request, nursery):
    if request.param == "libp2p":
        return partial(start_host, nursery)
    fabric = Fabric(random.Random(0))
    fabric.weather = Weather(least_delay_ms=1, most_delay_ms=1)
    nursery.start_soon(fabric.run)
    return partial(start_in_memory, nursery, fabric)


async def echo(peer, data):
    return peer.encode() + data


def call(caller, server, data=b"", protocol=ECHO, timeout_ms=LONG_MS):
    return caller.network.request(
        server.key, protocol, data, addrs=server.network.addrs(), timeout_ms=timeout_ms
    )


def texts(host):
    return [data for _, data in host.heard]


async def chain(start):
    middle = await start()
    return await start(middle), middle, await start(middle)


async def test_both_ends_hear_of_a_new_peer(start):
    first = await start()
    second = await start(first)
    assert (first.joined, second.joined) == ([second.key], [first.key])
    assert first.network.peers() == [second.key]


async def test_accepted_gossip_travels_on_and_names_its_forwarder(start):
    first, middle, last = await chain(start)
    await first.network.publish(b"news")
    await until(lambda: last.heard)
    assert (first.heard, middle.heard, last.heard) == ([], [(first.key, b"news")], [(middle.key, b"news")])


@pytest.mark.parametrize("verdict", [Verdict.IGNORE, Verdict.REJECT])
async def test_other_gossip_stops(start, verdict):
    first, middle, last = await chain(start)
    middle.verdict = verdict
    await first.network.publish(b"stopped")
    await until(lambda: middle.heard)
    middle.verdict = Verdict.ACCEPT
    await first.network.publish(b"passed")
    await until(lambda: last.heard)
    assert texts(last) == [b"passed"]


async def test_a_message_is_judged_once_however_many_ways_it_comes(start):
    first = await start()
    second = await start(first)
    third = await start(first, second)
    for text in (b"one", b"two"):
        await first.network.publish(text)
        await until(lambda text=text: text in texts(second) and text in texts(third))
    assert texts(second) == texts(third) == [b"one", b"two"]


async def test_a_burst_arrives_whole_two_hops_away(start):
    first, _, last = await chain(start)
    burst = [b"%d" % n for n in range(600)] + [bytes(MAX_GOSSIP_BYTES)] * 8
    for data in burst:
        await first.network.publish(data)
    await until(lambda: len(last.heard) == len(burst))
    assert sorted(texts(last)) == sorted(burst)


async def test_three_rejected_messages_cut_a_peer_off_and_ignored_ones_do_not(start):
    judge = await start()
    sender = await start(judge)
    judge.verdict = Verdict.IGNORE
    for n in range(5):
        await sender.network.publish(b"%d" % n)
    await until(lambda: len(judge.heard) == 5)
    assert judge.network.peers() == [sender.key]
    judge.verdict = Verdict.REJECT
    for n in range(3):
        await sender.network.publish(b"%d" % n)
    await until(lambda: not judge.network.peers())
    judge.network.serve(ECHO, echo)
    with pytest.raises(NoAnswer):
        await call(sender, judge)


def take_short(host, interest=EVERYTHING, verdict=Verdict.ACCEPT):
    lists = []
    host.network.subscribe_short(lambda peer, data: lists.append((peer, data)) or verdict, interest)
    return lists


async def test_a_subscriber_gets_short_lists_and_no_other_gossip_and_forwards_none(start):
    first, middle, last = await chain(start)
    old = await start(middle)
    _, at_middle, at_last = map(take_short, (first, middle, last))
    await until(lambda: len(middle.network.subscribers()) == 2 and first.network.subscribers())
    first.network.tell(middle.key, b"one hop")
    await old.network.publish(b"whole")
    await until(lambda: at_middle and middle.heard)
    await middle.network.publish(b"own")
    middle.network.tell(last.key, b"last")
    await until(lambda: at_last and old.heard)
    assert (at_middle, at_last) == ([(first.key, b"one hop")], [(middle.key, b"last")])
    assert (texts(old), last.heard) == ([b"own"], [])


async def test_three_rejected_short_lists_cut_a_peer_off(start):
    judge = await start()
    sender = await start(judge)
    take_short(judge, verdict=Verdict.REJECT), take_short(sender)
    await until(sender.network.subscribers)
    for _ in range(3):
        sender.network.tell(judge.key, b"bad")
    await until(lambda: not (judge.network.peers() or judge.network.subscribers()))


async def test_a_narrow_node_takes_whole_asks_only_while_it_has_no_other_kind_of_peer(start):
    old, narrow, new = await chain(start)
    take_short(narrow, Interest(("4090", "H100 SXM")))
    await until(lambda: old.network.peers() == [narrow.key])
    take_short(new)
    await until(lambda: not (old.network.peers() or new.network.peers()) and new.network.subscribers())
    assert new.network.subscribers()[narrow.key].interest == Interest(("4090", "H100 SXM"))
    await new.stop()
    await until(lambda: old.network.peers() == [narrow.key])


async def test_a_handler_is_given_the_callers_proven_key(start):
    server, caller = await start(), await start()
    server.network.serve(ECHO, echo)
    big = bytes(MAX_FRAME_BYTES - len(caller.key))
    assert await call(caller, server, big) == caller.key.encode() + big


async def test_a_peer_needs_no_address_once_it_is_connected(start):
    server = await start()
    caller = await start(server)
    caller.network.serve(ECHO, echo)
    assert await server.network.request(caller.key, ECHO, b"", timeout_ms=LONG_MS) == server.key.encode()


async def test_calls_at_once_each_get_their_own_answer(start):
    server, caller = await start(), await start()
    server.network.serve(ECHO, echo)
    answers = {}

    async def one(data):
        answers[data] = await call(caller, server, data)

    async with trio.open_nursery() as calls:
        for n in range(100):
            calls.start_soon(one, b"%d" % n)
    assert answers == {b"%d" % n: caller.key.encode() + b"%d" % n for n in range(100)}


async def test_a_late_answer_is_never_taken_for_the_next(start):
    server, caller = await start(), await start()
    go = trio.Event()

    async def slow(_, data):
        if data == b"slow":
            await go.wait()
        return data

    server.network.serve(ECHO, slow)
    assert await call(caller, server, b"first") == b"first"
    with pytest.raises(NoAnswer):
        await call(caller, server, b"slow", timeout_ms=100)
    go.set()
    assert await call(caller, server, b"next") == b"next"


async def test_every_failure_of_a_call_is_no_answer_and_harms_no_later_one(start):
    server, caller = await start(), await start()

    async def broken(_, data):
        if data == b"raise":
            raise RuntimeError
        return bytes(MAX_FRAME_BYTES + 1) if data == b"long" else data

    server.network.serve(ECHO, broken)
    with pytest.raises(NoAnswer):
        await caller.network.request(server.key, ECHO, b"no address", timeout_ms=LONG_MS)
    for protocol, data in [
        ("/unknown", b""),
        (ECHO, b"raise"),
        (ECHO, b"long"),
        (ECHO, bytes(MAX_FRAME_BYTES + 1)),
    ]:
        with pytest.raises(NoAnswer):
            await call(caller, server, data, protocol)
        assert await call(caller, server, b"fine") == b"fine"


async def test_a_known_peer_that_restarts_is_joined_and_heard_again(start):
    server = await start()
    caller = await start(server)
    server.network.serve(ECHO, echo)
    await call(caller, server)
    await server.network.publish(b"before")
    await until(lambda: caller.heard)
    port = getattr(getattr(server.network, "listening", None), "port", 0)
    await server.stop()
    await until(lambda: not caller.network.peers())
    with pytest.raises(NoAnswer):
        await call(caller, server, timeout_ms=300)

    again = await start(identity=server.identity, port=port)
    again.network.serve(ECHO, echo)
    await until(lambda: again.network.peers() and caller.network.peers())
    await again.network.publish(b"after")  # Its first message again, which must not pass for a duplicate.
    await until(lambda: b"after" in texts(caller))
    assert caller.joined == [server.key] * 2
    assert await call(caller, again) == caller.key.encode()


def stream_to(caller, server, protocol=ECHO):
    return caller.network.open_stream(server.key, protocol, addrs=server.network.addrs())


async def test_a_stream_carries_frames_both_ways_and_all_of_them_arrive_after_its_handler_returns(start):
    async def count(peer, stream):
        first = await stream.receive()
        for number in range(20):
            await stream.send(first + peer.encode() + bytes([number]) * 200_000)

    server, caller = await start(), await start()
    server.network.serve_streams(ECHO, count)
    async with stream_to(caller, server) as stream:
        await stream.send(b"")
        for number in range(20):
            assert await stream.receive() == caller.key.encode() + bytes([number]) * 200_000
        with pytest.raises(NoAnswer):
            await stream.receive()


async def test_a_stream_that_nobody_reads_holds_up_its_writer_and_nothing_else(start):
    sent = []

    async def flood(_, stream):
        while True:
            await stream.send(bytes(MAX_FRAME_BYTES))
            sent.append(1)

    server, caller = await start(), await start()
    server.network.serve_streams("/test/flood/1", flood)
    server.network.serve(ECHO, echo)
    async with stream_to(caller, server, "/test/flood/1") as stream:
        for _ in range(40):
            await stream.receive()
        for _ in range(50):
            assert await call(caller, server) == caller.key.encode()
        assert len(sent) < 50


async def test_a_stream_breaks_when_its_peer_goes_away(start):
    async def wait(_, stream):
        await stream.send(b"here")
        await trio.sleep_forever()

    server, caller = await start(), await start()
    server.network.serve_streams(ECHO, wait)
    with pytest.raises(NoAnswer):
        async with stream_to(caller, server, "/test/unknown/1"):
            pass
    async with stream_to(caller, server) as stream:
        await stream.receive()
        await server.stop()
        with pytest.raises(NoAnswer):
            await stream.receive()
