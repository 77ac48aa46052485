"""A book large enough to use every part of the index, against the plain matcher."""

from collections import Counter
from random import Random

import pytest

from gpumarket.market.book import Book
from gpumarket.market.search import attributes, backlog, facets, index, ladder, quoting
from gpumarket.market.search.matching import matcher
from gpumarket.market.search.request import Request
from gpumarket.market.steps import finish
from gpumarket.records.keys import Identity
from sim.market import offer
from tests.support.records import NOW, ask, best

SELLERS = [Identity(number.to_bytes(32)) for number in range(90)]
CARDS = [("RTX 4090", 24), ("GeForce RTX 4090", 48), ("RTX 3060", 12), ("H100 SXM", 80), ("RTX 7090", 64)]
COUNTRIES = ["de", "us", "fr", "nl", "se"]
SPEEDS = [
    0,
    7,
    16,
    96,
    97,
    100,
    101,
    104,
    1000,
    "99.5",
    "-3",
    "96.0000000000000000001",
    "95.9999999999999999999",
]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    for module, name, value in [
        (ladder, "_LONGEST_CHUNK", 16),
        (ladder, "_FEW", 8),
        (index, "ASKS_AT_ONCE", 24),
        (quoting, "ASKS_AT_ONCE", 24),
        (backlog, "_AT_ONCE", 4),
        (facets, "_MAX_UNIONS", 5),
        (attributes, "_MOST_KINDS", 3),
    ]:
        monkeypatch.setattr(module, name, value)


class Crowd:
    """If `is_odd`, some offers have ranges of processors, many countries, or a word where others have a number."""

    def __init__(self, seed):
        self.random, self.book, self.seq, self.is_odd = Random(seed), Book(), 0, False
        for _ in range(250):
            self.change()

    def change(self):
        choice, (model, size_gb) = self.random.choice, self.random.choice(CARDS)
        price = choice(["0", "0.25", "0.25", f"{self.random.uniform(0.05, 0.1 * size_gb):.2f}"])
        written = offer(model, price, cards := choice([1, 1, 2, 10]), vram_mb=size_gb * 1024)
        cpus = {"min": 2, "max": 16, "step": 2, "price": {"amount": 1, "per": 8}}
        terms = {"vcpuEach": 4, "ramMbEach": 9000, "diskMb": 204_800, "noticeMs": 0}
        written |= {
            "id": choice("abc"),
            "compute": {
                "vcpu": choice([4, 17]),
                "range": choice([None, None, cpus]) if self.is_odd else None,
            },
            "memory": {"ram_mb": choice([None, 8192, 17_000, 18_000])},
            "location": {
                "countries": self.random.sample(COUNTRIES, choice([0, 1, 1, 2, 1 + 4 * self.is_odd]))
            },
            "labels": {"speed": str(choice(SPEEDS + ["fast"] * self.is_odd))},
            "gpumarket": {"jobs": choice([False, terms]), "source": choice(["declared", "detected"])},
        }
        self.seq += 1
        new = ask(written, seller=choice(SELLERS), seq=self.seq, free=choice([None, 0, 1, cards // 2]))
        self.book.add(new, NOW)
        return new.key

    def request(self):
        choice = self.random.choice
        speeds = [f"speed{choice(['>', '>=', '<', '<=', '=', '!='])}{choice(SPEEDS)}" for _ in range(2)]
        asked = {
            "gpu": choice([["3060"], ["3060"], ["4090"], ["H100", "7090"], ["nvidia"], ["4090", "rtx"]]),
            "count": choice([2, 3, 9]),
            "vram_mb": choice([20_000, 70_000]),
            "vcpu": choice([4, 8, 17]),
            "ram_mb": choice([8192, 17_500]),
            "disk_gb": 100,
            "max_price": choice(["0.25", "1", "9"]),
        }
        rules = self.random.sample([f"country={choice(COUNTRIES)}"] * 2 + speeds, choice([0, 0, 1, 2]))
        chosen = {
            name: value
            for name, value in asked.items()
            if self.random.random() < 0.15 + 0.3 * (name == "gpu")
        }
        return Request.of({**chosen, "affinities": rules})

    def scan(self, request):
        match = matcher(request)
        quotes = [(match(each.offer, each.free), each) for each in self.book]
        return sorted((quote.rate, each.key, quote.size) for quote, each in quotes if quote)


def rows(matches):
    return [(each.rate, each.ask.key, each.size) for each in matches]


@pytest.mark.parametrize("seed", range(2))
def test_every_search_of_a_moving_book_gives_what_a_scan_does(seed):
    crowd, few = (
        Crowd(seed),
        [Request(), Request(("3060",)), Request.of({"gpu": "H100", "affinities": ["country=de"]})],
    )
    book, random, matching = crowd.book, crowd.random, 0
    for turn in range(300):
        crowd.is_odd = turn > 180
        crowd.change()
        request, limit = random.choice([crowd.request()] * 9 + few), random.choice([1, 3, 10, 40])
        expected = crowd.scan(request)
        matching += bool(expected)
        for most in (None, limit, limit):  # The later ones find it caught up, and its sieve made.
            assert rows(best(book, request, NOW, most)) == expected[:most]
        some = {seller.key for seller in random.sample(SELLERS, random.choice([3, 60]))}
        theirs = [row for row in expected if row[1][0] in some][:limit]
        assert rows(best(book, request, NOW, limit, sellers=some)) == theirs
        assert (
            rows(best(book, request, NOW, limit, lambda each, some=some: each.seller not in some)) == theirs
        )
        seen = Counter()
        firsts = [row for row in expected if not seen.update([row[1][0]]) and seen[row[1][0]] == 1]
        assert rows(best(book, request, NOW, limit, per_seller=1)) == firsts[:limit]
    assert matching > 200


def test_a_search_is_exact_for_all_asks_that_stay_as_they_are_between_its_steps():
    crowd, steps = Crowd(7), 0
    crowd.is_odd = True
    for _ in range(40):
        request, changed = crowd.request(), set()
        before, search = crowd.scan(request), crowd.book.search(request, NOW)
        try:
            while True:
                next(search)
                steps += 1
                changed |= {crowd.change(), crowd.change()}
                if crowd.random.random() < 0.5:
                    finish(crowd.book.catch_up())
        except StopIteration as done:
            found = done.value
        assert [row for row in rows(found) if row[1] not in changed] == [
            row for row in before if row[1] not in changed
        ]
        assert len({each.ask.key for each in found}) == len(found) and rows(found) == sorted(rows(found))
        assert all(matcher(request)(each.offer, each.ask.free) == (each.size, each.rate) for each in found)
    assert steps > 50


def test_a_book_that_empties_and_fills_again_is_found_whole():
    crowd = Crowd(3)
    assert best(crowd.book, Request(), NOW, 3)
    asks, later = list(crowd.book), NOW + 180_000
    assert best(crowd.book, Request(), later, 3) == []
    for each in asks[:50]:
        crowd.book.add(ask(offer(), seller=SELLERS[each.seq % 90], seq=each.seq + 1000, now=later), later)
    assert rows(best(crowd.book, Request(), later, 20)) == crowd.scan(Request())[:20]


def test_a_refresh_leaves_the_index_no_work_and_a_search_gives_the_newest_ask():
    book, asks = Book(), [ask(offer(), seq=seq) for seq in (1, 2)]
    book.add(asks[0], NOW)
    assert [each.ask for each in best(book, Request(), NOW, 1)] == asks[:1]
    book.add(asks[1], NOW)
    assert not book._index.backlog.waiting
    assert [each.ask for each in best(book, Request(), NOW, 1)] == asks[1:]
