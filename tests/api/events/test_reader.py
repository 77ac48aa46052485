"""What a reader is sent when it falls behind, in the simulator."""

import json
import sqlite3

import pytest
import trio

from gpumarket.api.events import ask_ring
from gpumarket.api.events.reader import Events, Reader
from gpumarket.records.errors import CannotDo
from gpumarket.store import changes
from sim.market import offer


@pytest.fixture
async def seller(market):
    return await market.add("seller", sells=offer(cards=8))


@pytest.fixture
async def buyer(market, seller, monkeypatch):
    monkeypatch.setattr(changes, "KEPT_CHANGES", 6)
    monkeypatch.setattr(ask_ring, "KEPT_ASKS", 2)
    buyer = await market.add("buyer")
    buyer.store.changes.record()
    return buyer


def reader(events, kind, last_id=None):
    return Reader(events, None, [kind], last_id, afresh=False)


def drain(reader):
    """Each event as its kind and its data."""
    found = []
    while messages := list(reader.next()):
        fields = [dict(line.split(": ", 1) for line in text.strip().split("\n")) for text in messages]
        found += [(each["event"], json.loads(each["data"])) for each in fields if "data" in each]
    return found


def place_of(reader):
    return reader.bookmark().split()[1]


async def test_a_reader_past_what_is_kept_is_given_what_is_unfinished(buyer):
    slow = reader(events := Events(buyer.node), "lease")
    live = await buyer.rent()
    for _ in range(3):
        await buyer.release(await buyer.rent())
    await trio.sleep(5)
    assert len(buyer.store.rows("SELECT * FROM changes")) == 6
    cut_off = reader(events, "lease", place_of(slow))
    next(cut_off.next())
    for each in (slow, reader(events, "lease", place_of(cut_off))):
        reset, (_, lease) = drain(each)
        assert reset == ("reset", {"kinds": ["lease"]}) and lease["id"] == live.id
    await buyer.release(live)
    assert {(kind, data["state"]) for kind, data in drain(slow)} == {("lease", "ended")}


async def test_a_place_from_before_a_backup_was_restored_is_no_place(buyer):
    ahead = reader(Events(buyer.node), "lease")
    buyer.store.connection.backup(backup := sqlite3.connect(":memory:"))
    await buyer.rent()
    assert len(drain(ahead)) == 2
    buyer.crash()
    backup.backup(buyer.store.connection)
    await buyer.start()
    await trio.sleep(1)
    await buyer.rent()
    assert drain(reader(Events(buyer.node), "lease", place_of(ahead)))[0][0] == "reset"


async def test_what_was_not_committed_is_no_event(buyer):
    waiting = reader(Events(buyer.node), "job")
    with pytest.raises(CannotDo), buyer.store.atomic():
        buyer.store.runs.add("a", "{}", None)
        buyer.store.write("UPDATE runs SET text = 'x'")
        assert buyer.store.changes.latest().number == 1
        raise CannotDo("failed", "it failed.")
    assert drain(waiting) == []


async def test_a_refresh_is_no_event_and_an_expiry_is_one(buyer, seller):
    watching = reader(Events(buyer.node), "ask")
    for _ in range(4):
        await trio.sleep(60)
        assert drain(watching) == []
    seller.crash()
    await trio.sleep(200)
    assert [(kind, data["on_sale"]) for kind, data in drain(watching)] == [("ask", False)]


async def test_a_reader_past_the_ring_is_given_the_book(buyer):
    slow = reader(Events(buyer.node), "ask")
    for _ in range(3):
        await buyer.rent()
        await trio.sleep(1)
    reset, (_, ask) = drain(slow)
    assert reset == ("reset", {"kinds": ["ask"]}) and ask["free"] == 5


async def test_asks_are_kept_only_while_somebody_reads_them(buyer):
    events = Events(buyer.node)
    assert len(buyer.node.book.watchers) == 2  # The matcher's and the indexer's.
    gone = place_of(reader(events, "ask"))
    await trio.sleep(ask_ring.LINGER_MS / 1000 + 1)
    await buyer.rent()
    await trio.sleep(1)
    assert len(buyer.node.book.watchers) == 2  # The matcher's and the indexer's.
    assert [kind for kind, _ in drain(reader(events, "ask", gone))] == ["reset", "ask"]
