from hypothesis import given
from hypothesis import strategies as st

from gpumarket.market.book import Book
from gpumarket.market.search.matching import match
from gpumarket.market.search.request import Request
from gpumarket.market.steps import finish
from sim.market import offer
from tests.support.records import BUYER, NOW, SELLER, STRANGER, ask, best


def some(*values):
    return st.sampled_from(values)


@st.composite
def offers(draw):
    model, vram_mb = draw(some(("RTX 4090", 24564), ("RTX 4090", 49152), ("H100 SXM", 81559), ("A10", None)))
    gpu = {
        "vram_mb": vram_mb,
        "interconnect": draw(some(None, "nvswitch")),
        "runtime": draw(some(None, "CUDA 12.10")),
    }
    written = offer(model, draw(some("0", "0.3", "0.301", "2")), draw(some(1, 1, 3, 8)), **gpu)
    written["gpu"]["count"] = draw(some(1, 1, 2))
    cpus = draw(some(None, {"min": 2, "max": 16, "step": 2, "price": {"amount": 1, "per": 8}}))
    terms = {"vcpuEach": 2, "ramMbEach": 4096, "diskMb": draw(some(20_480, 204_800)), "noticeMs": 0}
    return {
        **written,
        "gpumarket": {"jobs": draw(some(False, terms)), "source": draw(some("declared", "detected"))},
        "id": draw(some("a", "b", "c")),
        "compute": {"vcpu": draw(some(None, 4, 8)), "range": cpus},
        "location": {"countries": draw(some([], ["DE"], ["DE", "US"]))},
        "labels": {"speed": draw(some(None, "0", "-3", "9.5", "10", "1e1", "1000", "fast", "1.2.3"))},
        "storage": draw(some(None, [{"size_gb": 500}])),
        "stock": draw(some(None, None, "in_stock", "out_of_stock")),
    }


RULES = some(
    *"country=de country!=us country:in:d speed>9.5 speed<=10 speed=10 speed!=10 speed>=1.2 speed<0 x=1".split()
)
REQUESTS = st.fixed_dictionaries(
    {},
    optional={
        "gpu": some(["4090"], ["H100", "A10"], ["nvidia"]),
        "count": some(1, 2, 3),
        "vram_mb": some(24576, 40000),
        "interconnect": some("nvlink"),
        "vcpu": some(2, 6),
        "ram_mb": some(4096, 10_000),
        "disk_gb": some(100, 300),
        "jobs": some(True),
        "cuda": some("12.9"),
        "max_price": some("0.3", "1", "5"),
        "affinities": st.lists(RULES, max_size=2),
    },
)
ARRIVALS = st.tuples(
    some(SELLER, BUYER, STRANGER), offers(), some(None, None, 0, 1, 2), st.integers(0, 9), some(2, 9, 60)
)


def rows(matches):
    return [(each.rate, each.ask.key, each.size) for each in matches]


def rank_in_seller(found, at):
    return sum(key[0] == found[at][1][0] for _, key, _ in found[:at])


@given(st.lists(st.tuples(ARRIVALS, st.integers(0, 3), REQUESTS, some(None, 1, 2)), min_size=5, max_size=25))
def test_the_book_answers_as_a_plain_scan_of_all_that_it_heard(steps):
    book, heard, now = Book(), [], NOW
    for (seller, written, free, seq, life_s), wait_s, asked, limit in steps:
        heard.append(ask(written, seller=seller, seq=seq, now=now, life=life_s * 1000, free=free))
        book.add(heard[-1], now)
        now += wait_s * 1000

        latest = {each.key: each for each in sorted(heard, key=lambda each: (each.seq, each.id))}
        current = [each for each in latest.values() if each.expires_ms > now]
        for request in (Request.of(asked), Request.of(dict(list(asked.items())[-1:]))):
            quotes = [(match(each.offer, each.free, request), each) for each in current]
            expected = sorted((quote.rate, each.key, quote.size) for quote, each in quotes if quote)
            assert rows(best(book, request, now, limit)) == expected[:limit]
            for most in (1, 2):
                shared = [row for at, row in enumerate(expected) if rank_in_seller(expected, at) < most]
                assert rows(best(book, request, now, limit, per_seller=most)) == shared[:limit]
            of_two = [row for row in expected if row[1][0] != STRANGER.key]
            assert rows(best(book, request, now, limit, sellers=[SELLER.key, BUYER.key])) == of_two[:limit]

        fresh = Book()
        for each in current:
            fresh.add(each, now)
        assert (book.digest(), book.on_sale) == (fresh.digest(), fresh.on_sale)
        assert finish(book.depth(now)).prices() == finish(fresh.depth(now)).prices()
