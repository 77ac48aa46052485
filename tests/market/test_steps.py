"""Whatever reads or changes all of a large book does so in steps, and gives what it would at once."""

from random import Random

import pytest
import trio

from gpumarket.market.book import REMEMBER_MS, Book
from gpumarket.market.published import top_of_book
from gpumarket.market.search.groups import choose_close_group, contenders
from gpumarket.market.search.misses import explain
from gpumarket.market.search.request import Request
from gpumarket.market.seniority import SETTLED_AFTER_MS
from gpumarket.market.steps import ASKS_AT_ONCE, finish, in_order
from gpumarket.node.core.pacing import paced
from gpumarket.records.keys import Identity
from sim.market import offer
from tests.support.records import NOW, ask, best

MANY = 2 * ASKS_AT_ONCE + 100


@pytest.fixture(scope="module")
def asks():
    """Each is in a rack of its own, but for the two dearest."""
    written = [{**offer(usd=f"1.{n:04}"), "labels": {"rack": f"r{min(n, MANY - 2)}"}} for n in range(MANY)]
    return [ask(each, seller=Identity(n.to_bytes(32))) for n, each in enumerate(written)]


@pytest.fixture
def book(asks):
    book = Book()
    for number, each in enumerate(asks):
        book.forget(120_000 * (number >= 3))  # So all but the first three are fresh.
        book.add(each, NOW)
    return book


def counted(steps):
    """How often it yields, and what it returns."""
    results = []

    def run():
        results.append((yield from steps))

    return len([*run()]), results[0]


def test_a_long_sort_is_stable():
    random = Random(0)
    rows = [(random.randrange(50), number) for number in range(9000)]
    pauses, found = counted(in_order(rows, lambda row: row[0]))
    assert found == sorted(rows) and pauses > 9000 // ASKS_AT_ONCE


def test_building_the_index_and_turning_every_ask_down_both_pause(book, asks):
    pauses, found = counted(book.search(Request(), NOW, 2))
    assert pauses > 10 and [each.ask for each in found] == asks[:2]
    assert counted(book.search(Request(), NOW, 2)) == (0, found)
    pauses, found = counted(book.search(Request(), NOW, 2, lambda each: each is not asks[-1]))
    assert pauses and [each.ask for each in found] == asks[-1:]


def test_a_miss_and_the_descriptor_count_every_ask_in_steps(book):
    pauses, misses = counted(explain(book.offers(NOW), Request(max_rate=1)))
    assert pauses == 2 and misses.nearest == [f"{MANY} match at 1.00 and up."]
    pauses, top = counted(top_of_book(book))
    assert pauses > 2 and top.out_of == MANY


def test_no_search_finds_an_ask_of_a_book_that_expired_all_at_once(book):
    assert best(book, Request(), NOW, 1)
    assert book.expire(NOW + 180_000) and book.on_sale == MANY - ASKS_AT_ONCE
    assert best(book, Request(), NOW + 180_000, 1) == [] and book.on_sale == 0
    assert book.forget(120_000 + REMEMBER_MS) and len(book)
    finish(book.sweep(NOW + 180_000))
    assert len(book) == 0


def test_prices_wait_until_all_who_came_of_age_are_ranked(book):
    assert finish(book.depth(NOW)).prices()[0].median < 1_000_500  # The first three lead.
    book.forget(120_000 + SETTLED_AFTER_MS)
    pauses, depth = counted(book.depth(NOW))
    assert pauses == 2 and depth.prices()[0].median == 1_000_000 + 50 * (MANY - 1)


def test_a_group_is_found_at_the_far_end_of_a_long_ranking(book, asks):
    few = finish(contenders(best(book, Request(), NOW), 2, ["rack"], []))
    group = choose_close_group(few, 2, ["rack"], [], lambda *_: 0)
    assert len(few) < ASKS_AT_ONCE and [each.ask for each in group] == asks[-2:]


async def test_other_tasks_run_while_the_index_is_built(book, nursery, autojump_clock):
    async def tick():
        while True:
            await trio.sleep(0.001)
            ticks.append(None)

    ticks = []
    nursery.start_soon(tick)
    assert await paced(book.search(Request(), NOW, 1)) and len(ticks) > 10
