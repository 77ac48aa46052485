"""No key, and no crowd of new keys, takes over a list or a statistic."""

from collections import Counter
from statistics import median_high, median_low

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumarket.market import published
from gpumarket.market.auto_price import Going, Tether
from gpumarket.market.book import Book
from gpumarket.market.published import top_of_book
from gpumarket.market.search.misses import explain
from gpumarket.market.search.request import Request
from gpumarket.market.search.spread import spread
from gpumarket.market.seniority import FIRST_SIGHT_MS, SETTLED_AFTER_MS, Rank, Seniority, medians
from gpumarket.market.steps import finish
from gpumarket.records.jsontext import load_json
from gpumarket.records.keys import Identity
from gpumarket.records.units import DAY_MS, HOUR_MS
from sim.market import offer
from tests.support.records import NOW, ask, best, parsed


class Market:
    def __init__(self, **how):
        self.known, self.sellers = set(), 0
        self.book = Book(seniority=Seniority(lambda: self.known, **how))

    def seller(self, *offers):
        """Each offer is a price or a whole offer."""
        self.sellers += 1
        seller = Identity(self.sellers.to_bytes(32))
        for number, each in enumerate(offers):
            written = offer(usd=each) if isinstance(each, str) else each
            self.book.add(ask({**written, "id": str(number)}, seller=seller), NOW)
        return seller.key

    def crowd(self, size, *offers):
        return [self.seller(*offers) for _ in range(size)]

    def median(self):
        return finish(self.book.depth(NOW)).prices()[0].median

    async def page(self, limit):
        async def find(limit, skip=None, **among):
            return best(self.book, Request(), NOW, limit, skip, **among)

        page = await spread(find, limit, self.book.seniority())
        rates = [match.rate for match in page.matches]
        assert rates == sorted(rates) and rates[0] == best(self.book, Request(), NOW, 1)[0].rate
        return Counter(match.ask.seller for match in page.matches), page.left_out


@pytest.fixture
def market():
    """Three sellers that were there from the start."""
    made = Market()
    made.honest = [made.seller(usd) for usd in ("0.38", "0.40", "0.42")]
    made.book.forget(FIRST_SIGHT_MS)
    return made


def test_a_seller_counts_once_in_the_median_even_in_a_market_with_no_history():
    market = Market()
    for offers in (["0.01"] * 100, ["0.38"], ["0.39", "0.40", "0.90"], ["0.42"], ["0.44"]):
        market.seller(*offers)
    assert [*finish(market.book.depth(NOW)).prices()[0][1:]] == [106, 106, 10_000, 400_000, 900_000]


@pytest.mark.parametrize(("usd", "median"), [("0.01", 380_000), ("99", 420_000)])
def test_fresh_keys_cannot_take_the_median_outside_the_prices_of_older_sellers(market, usd, median):
    assert market.median() == 400_000
    market.crowd(50, usd)
    assert market.median() == median


def test_keys_that_have_waited_count_in_full_until_three_sellers_are_known(market):
    market.crowd(50, "0.01")
    market.book.forget(FIRST_SIGHT_MS + SETTLED_AFTER_MS - 1)
    assert market.median() == 380_000
    market.book.forget(FIRST_SIGHT_MS + SETTLED_AFTER_MS)
    market.known.update(market.honest[:2])
    assert market.median() == 10_000
    market.known.update(market.honest)
    assert market.median() == 380_000
    market.known.clear()
    assert market.median() == 10_000
    assert finish(market.book.depth(NOW + HOUR_MS)).prices() == []


def test_every_member_of_a_private_market_counts_in_full():
    market = Market(is_private=True)
    market.known.update(market.crowd(3, "0.40"))
    market.book.forget(FIRST_SIGHT_MS)
    market.crowd(4, "0.20")
    assert market.median() == 200_000


@given(st.lists(st.lists(st.integers(1, 20), max_size=7).map(sorted), min_size=3, max_size=3).filter(any))
def test_the_median_is_that_of_a_list_in_which_the_others_are_at_most_a_third(by_rank):
    fresh, settled, known = by_rank
    leaders, others = (known, fresh + settled) if len(known) >= 3 else (known + settled, fresh)
    if len(leaders) < 3 or 2 * len(others) <= len(leaders):
        rates = leaders + others
    else:
        rates = leaders * 2 * len(others) + others * len(leaders)
    assert medians(by_rank) == (median_low(rates), median_high(rates))


def test_one_keys_made_up_cards_come_after_every_other_sellers_card():
    market = Market()
    market.seller(*(offer(f"A{1000 + n // 2}") for n in range(140)))
    market.seller(offer("H100"))
    assert finish(market.book.depth(NOW)).prices()[0].card.startswith("H100")


async def test_one_key_has_a_tenth_of_a_page_that_others_can_fill(market):
    flooder = market.seller(*["0.01"] * 100)
    market.crowd(20, "0.30")
    rows, left_out = await market.page(20)
    assert (rows[flooder], rows.total(), left_out) == (2, 20, {flooder: 98})


async def test_few_sellers_share_a_page_equally_and_a_page_with_room_for_all_has_all(market):
    flooder = market.seller(*["0.01"] * 100)
    assert await market.page(20) == ({flooder: 5, **dict.fromkeys(market.honest, 1)}, {flooder: 95})
    assert await market.page(103) == ({flooder: 100, **dict.fromkeys(market.honest, 1)}, {})
    assert await market.page(1) == ({flooder: 1}, {flooder: 99})


@pytest.mark.parametrize("fresh_keys", [8, 40])
async def test_fresh_keys_have_half_of_a_page_and_known_sellers_a_fifth(fresh_keys):
    market = Market()
    older, known = market.crowd(10, "0.40"), market.crowd(5, "0.90")
    market.known.update(known)
    market.book.forget(FIRST_SIGHT_MS)
    fresh = market.crowd(fresh_keys, "0.01", "0.02")
    rows, _ = await market.page(10)
    assert [sum(rows[key] for key in keys) for keys in (fresh, older, known)] == [5, 3, 2]


async def test_a_new_seller_with_a_good_price_is_on_the_page(market):
    newcomer = market.seller("0.39")
    assert newcomer in (await market.page(3))[0]


def test_a_descriptor_has_room_for_others_beside_one_key_and_beside_fresh_keys(market, monkeypatch):
    monkeypatch.setattr(published, "MAX_PUBLISHED", 8)
    flooder = market.seller(*["0.01"] * 20)
    market.crowd(20, "0.02")
    top = finish(top_of_book(market.book, is_fresh=market.book.seniority().is_fresh))
    sellers = Counter(load_json(text)["gpumarket"]["seller"] for text in top.offers)
    assert sellers[flooder] == 1 and set(market.honest) < sellers.keys() and sellers.total() == 8


def test_one_keys_labels_do_not_crowd_out_a_suggestion(market):
    market.seller(*({**offer(), "labels": {f"a{n}.{k}": "1" for k in range(30)}} for n in range(70)))
    market.seller({**offer(), "labels": {"room": "attic"}})
    misses = finish(explain(market.book.offers(NOW), Request.of({"affinities": ["rooom=attic"]})))
    assert 'Did you mean "room"?' in misses.suggestions[0]


def test_fresh_fixed_prices_do_not_lead_a_crowd_of_older_automatic_ones():
    market = Market()
    market.crowd(4, {**offer(usd="0.40"), "gpumarket": {"autoPrice": True}})
    market.book.forget(FIRST_SIGHT_MS)
    market.crowd(30, "0.01")
    going = finish(Going.of(parsed(offer()).gpu, market.book, market.book.seniority().rank, bool))
    assert (going.anchor, going.usual) == (None, 400_000)


@pytest.mark.parametrize(
    ("wanted", "days"), [(1, [320, 256, 204, 200, 200]), (10**6, [500, 625, 781, 800, 800])]
)
def test_strangers_move_a_price_by_a_little_each_day_and_never_past_half_or_twice(wanted, days):
    rate, tether = 400, Tether(400, 400, NOW)
    for day, expected in enumerate(days):
        for hour in range(24):
            tether = tether.at(rate, NOW + day * DAY_MS + hour * HOUR_MS)
            rate = tether.hold(wanted)
            assert rate == expected
    assert tether.hold(400) == 400


def test_a_seller_that_the_book_has_forgotten_starts_afresh():
    seniority = Seniority()
    for key in "abcd":
        seniority.arrive(key, 0)
    seniority.leave("d")
    seniority.arrive("d", FIRST_SIGHT_MS)
    assert [*map(seniority.rank, "cd")] == [Rank.SETTLED, Rank.FRESH]
