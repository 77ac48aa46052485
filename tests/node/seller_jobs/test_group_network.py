"""Packets between the sellers of a group, in the simulator."""

from contextlib import asynccontextmanager

import pytest
import trio

from gpumarket.jobs.packets import window
from gpumarket.jobs.wire import Wire, read_message
from gpumarket.lease.jobs.group import PACKET_PROTOCOL
from gpumarket.lease.jobs.job import JOB_PROTOCOL
from gpumarket.node.seller_jobs.group_network import LINGER_MS
from gpumarket.ports.network import Link, NoAnswer
from gpumarket.records.errors import CannotDo
from gpumarket.records.packing import pack
from sim.fakes.interface import datagram
from sim.market import offer


class Rank:
    def __init__(self, seller):
        self.seller, (self.interface,) = seller, seller.sandbox.interfaces.values()
        self.member = self.group.members[self.group.rank]

    @property
    def group(self):
        return self.seller.store.hosted.all()[0].spec.group

    async def heard(self, within_s=10):
        await trio.sleep(within_s)
        return [self.interface.arrived.popleft() for _ in range(len(self.interface.arrived))]

    @asynccontextmanager
    async def called_by(self, machine, rank, lease):
        addrs = self.seller.network.addrs()
        async with machine.network.open_stream(self.seller.key, PACKET_PROTOCOL, addrs=addrs) as stream:
            wire = Wire(stream)
            await wire.tell(lease=self.member.lease, job=self.member.job, rank=rank, ownLease=lease)
            await wire.hear()
            yield wire

    async def regrouped_by(self, machine, group):
        asked = {
            "op": "regroup",
            "lease": self.member.lease,
            "job": self.member.job,
            "group": group.to_json(),
        }
        addrs = self.seller.network.addrs()
        read_message(
            await machine.network.request(
                self.seller.key, JOB_PROTOCOL, pack(asked), addrs=addrs, timeout_ms=5000
            )
        )


@pytest.fixture
async def buyer(market):
    return await market.add("buyer")


async def start(market, buyer, work_ms=10**6, **change):
    sellers = [await market.add() for _ in range(3)]
    for seller in sellers:
        await seller.sell_jobs(offer(), [buyer.key])
        if change:
            (listed,) = seller.node.listings.listed()
            await seller.call(lambda node=seller.node, listed=listed: node.amending.amend(listed.id, change))
    await trio.sleep(1)
    await buyer.bid(nodes=3, image="job:0", command=[str(work_ms)], now=True)
    await market.until(lambda: all(seller.sandbox.interfaces for seller in sellers))
    return sorted(map(Rank, sellers), key=lambda rank: rank.group.rank)


@pytest.fixture
async def ranks(market, buyer):
    return await start(market, buyer)


async def test_a_job_sends_only_as_itself_and_so_does_its_seller(ranks, monkeypatch):
    packets = [datagram(2, 1), datagram(0, 1, b"own"), datagram(0, 7), datagram(1, 1)]
    with monkeypatch.context() as patch:
        patch.setattr(
            "gpumarket.jobs.packets.link.may_pass", lambda *_: True
        )  # So the sender's check is alone.
        for packet in packets:
            ranks[0].interface.write(packet)
        assert await ranks[1].heard() == [packets[1]]
    async with ranks[1].called_by(ranks[0].seller, 0, ranks[0].member.lease) as wire:
        await wire.stream.send(b"p" + b"".join([*packets, datagram(0, 2)]))
        assert (await ranks[1].heard(), await ranks[2].heard()) == ([packets[1]], [])


async def test_only_a_members_seller_is_let_in_and_only_as_that_member(market, buyer, ranks):
    leases, stranger = [rank.member.lease for rank in ranks], await market.add()
    for machine, rank, lease in [
        (stranger, 0, leases[0]),
        (buyer, 0, leases[0]),
        (ranks[0].seller, 2, leases[2]),
        (ranks[0].seller, 0, leases[2]),  # As from another group of the same seller.
        (ranks[0].seller, 1, leases[1]),
        (ranks[0].seller, 3, leases[0]),
    ]:
        with pytest.raises(CannotDo, match="no such job"):
            async with ranks[1].called_by(machine, rank, lease):
                pass


async def test_a_bad_frame_or_a_crowd_of_streams_costs_only_its_sender(ranks):
    call = (ranks[0].seller, 0, ranks[0].member.lease)
    async with ranks[1].called_by(*call) as wire:
        await wire.stream.send(b"p" + datagram(0, 1)[:-1])
        with pytest.raises(CannotDo, match="whole IP packets"):
            await wire.hear()
    async with ranks[1].called_by(*call) as oldest, ranks[1].called_by(*call), ranks[1].called_by(*call):
        with pytest.raises(NoAnswer):
            await oldest.hear()
    ranks[2].interface.write(datagram(2, 1))
    assert await ranks[1].heard() == [datagram(2, 1)]


async def test_a_rank_out_of_reach_holds_up_no_other_and_little_waits_for_it(market, ranks):
    with market.partition([ranks[0].seller], [ranks[1].seller]):
        await trio.sleep(10)
        for _ in range(200):
            ranks[0].interface.write(datagram(0, 1, bytes(60_000)))
        ranks[0].interface.write(syn := datagram(0, 1, port=1))
        ranks[0].interface.write(datagram(0, 2))
        assert await ranks[2].heard(1) == [datagram(0, 2)]
    waited = await ranks[1].heard(3)
    assert syn in waited and sum(map(len, waited)) <= window.MOST_BYTES / 8


async def test_a_replaced_seller_is_cut_off_at_once_and_for_good(market, buyer, ranks):
    new, old = await market.add(), ranks[0].group
    members = (*old.members[:2], old.members[2]._replace(seller=new.key))
    group = old._replace(members=members, version=old.version + 1)
    await trio.sleep(5)
    with pytest.raises(CannotDo, match="no such job"):
        await ranks[0].regrouped_by(ranks[1].seller, group)
    for wrong in ({"rank": 1}, {"members": members[:2]}, {"members": members[::-1]}, {"has_network": False}):
        with pytest.raises(CannotDo, match="only the other members"):
            await ranks[0].regrouped_by(buyer, group._replace(**wrong))
    for each in (group, group, old):
        await ranks[0].regrouped_by(buyer, each)
    for _ in range(2):
        ranks[0].interface.write(datagram(0, 2))
        ranks[2].interface.write(datagram(2, 0))
        async with ranks[0].called_by(new, 2, members[2].lease) as wire:
            await wire.stream.send(b"p" + datagram(2, 0, b"new"))
        assert (await ranks[0].heard(), await ranks[2].heard()) == ([datagram(2, 0, b"new")], [])
        ranks[0].seller.crash()
        await ranks[0].seller.start()
    assert ranks[0].group == group


async def test_a_link_leaves_its_relay_once_there_is_a_direct_way(market, buyer, monkeypatch):
    relay, opened, network = ["relay"], [], type(buyer.network)
    open_stream = network.open_stream

    def note(self, peer, protocol, **how):
        opened.extend(relay * (protocol == PACKET_PROTOCOL))
        return open_stream(self, peer, protocol, **how)

    monkeypatch.setattr(network, "link", lambda _, peer: Link(peer, relay[0], is_punched=False))
    monkeypatch.setattr(network, "open_stream", note)
    ranks = await start(market, buyer)
    await trio.sleep(10)
    opened.clear()
    await trio.sleep(10)
    relay[0] = None
    ranks[0].interface.write(datagram(0, 1))
    assert await ranks[1].heard() == [datagram(0, 1)] and opened == [None] * 6


async def test_the_cap_holds_for_all_of_a_jobs_links_together(market, buyer):
    ranks = await start(market, buyer, bandwidth_mbps=8)
    await trio.sleep(5)
    for _ in range(200):  # Five times the cap, for 10 s.
        for to_rank in (1, 2) * 5:
            ranks[0].interface.write(datagram(0, to_rank, bytes(25_000)))
        await trio.sleep(0.05)
    sizes = [sum(map(len, rank.interface.arrived)) for rank in ranks[1:]]
    assert sum(sizes) == pytest.approx(10**7, rel=0.05) and min(sizes) > 3 * 10**6


async def test_what_a_job_wrote_last_is_carried_after_its_exit_for_a_while(market, buyer):
    ranks = await start(market, buyer, 5000)
    await market.until(lambda: not buyer.store.runs.unfinished())
    ranks[0].interface.write(datagram(0, 1))
    assert await ranks[1].heard(LINGER_MS / 1000) == [datagram(0, 1)]
    ranks[0].interface.write(datagram(0, 1))
    assert await ranks[1].heard() == []


async def test_a_card_that_is_taken_back_takes_the_uplink_with_it(market, ranks):
    await trio.sleep(5)
    await ranks[0].seller.release(ranks[0].seller.leases()[0])
    await market.until(lambda: not any(job.occupying for job in ranks[0].seller.store.hosted.all()))
    with pytest.raises(CannotDo):
        async with ranks[0].called_by(ranks[1].seller, 1, ranks[1].member.lease):
            pass


async def test_the_term_is_offered_only_while_a_trial_finds_a_network(market, buyer):
    seller = await market.add()
    seller.sandbox.no_tun = "there is no TUN device."
    await seller.sell_jobs(offer(), [buyer.key])
    await trio.sleep(1)
    assert not buyer.search(jobs=True)[0].offer.jobs.network
    seller.sandbox.no_tun = None
    await market.until(lambda: buyer.search(jobs=True)[0].offer.jobs.network)
