from hypothesis import given
from hypothesis import strategies as st

from gpumarket.market import published
from gpumarket.market.offers.offer import parse_offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.published import top_of_book
from gpumarket.market.steps import finish
from gpumarket.records.jsontext import load_json
from gpumarket.records.units import read_instant
from sim.market import offer
from tests.support.records import NOW, STRANGER, ask


@given(st.integers(1, 8), st.integers(1, 8), st.sampled_from(["hour", "month"]))
def test_a_published_offer_sells_just_the_sizes_that_are_free_at_their_prices(stated, free, interval):
    written = offer("H100", "1440", cards=8, count=stated)
    written["gpu"]["range"]["price"] = {"amount": 144}
    written["price"]["interval"] = interval
    listed = ask(written, free=free)
    (text,) = finish(top_of_book([listed])).offers
    shown = parse_offer(text).pricing
    assert {n: shown.rate(Size(n)) for n in range(9) if shown.sells(Size(n))} == {
        n: listed.offer.pricing.rate(Size(n)) for n in range(1, free + 1)
    }


def test_two_sellers_ids_stay_apart_and_a_withdrawal_is_left_out():
    asks = [ask({**offer(), "room": "attic"}), ask(seller=STRANGER), ask(offer("A10"), free=0)]
    offers = [load_json(text) for text in finish(top_of_book(asks)).offers]
    assert len({each["id"] for each in offers}) == 2
    assert {(o["kind"], o["model"], o["stock"], o["compute"]["gpu"]["model"]) for o in offers} == {
        ("p2p", "p2p", "in_stock", "RTX 4090")
    }
    assert [each["room"] for each in offers if "room" in each] == ["attic"]


def test_the_top_of_a_large_book_has_the_cheapest_of_every_card(monkeypatch):
    monkeypatch.setattr(published, "MAX_PUBLISHED", 3)
    asks = [ask({**offer(usd=f"0.{n}"), "id": str(n)}) for n in range(9, 0, -1)] + [ask(offer("H100", "3"))]
    top = finish(top_of_book(asks))
    assert ([str(load_json(text)["price"]["amount"]) for text in top.offers], top.out_of) == (
        ["0.1", "3", "0.2"],
        10,
    )


def test_made_up_cards_do_not_push_out_a_real_one(monkeypatch):
    monkeypatch.setattr(published, "MAX_PUBLISHED", 2)
    asks = [ask(offer(f"A{1000 + n}")) for n in range(5)] + [ask(offer("H100", "3"))]
    assert "H100" in finish(top_of_book(asks)).offers[0]


def test_what_a_seller_wrote_is_given_the_shape_that_readers_expect():
    written = {
        **offer(),
        "url": " Java\nScript:alert(1)",
        "location": {"regions": "attic", "countries": ["DE"]},
        "network": {"bandwidth_mbps": "fast", "ipv6": True},
        "tenancy": ["shared"],
        "more": [{"logo": "data:text/html,x", "__proto__": {}, "site": "https://example.org"}],
    }
    (shown,) = map(load_json, finish(top_of_book([ask(written)])).offers)
    assert not shown.keys() & {"url", "tenancy"} and shown["more"] == [{"site": "https://example.org"}]
    assert (shown["location"], shown["network"]) == (
        {"regions": ["attic"], "countries": ["DE"]},
        {"ipv6": True},
    )
    assert (
        "https://example.org/a?b"
        in finish(top_of_book([ask({**offer(), "url": "https://example.org/a?b"})])).offers[0]
    )


def test_updated_moves_with_the_stock_and_not_with_a_refresh():
    written, top, times = {**offer(cards=2), "updated": "2020-01-01T00:00:00Z"}, None, []
    for minute, free in enumerate([2, 2, 1, 1]):
        top = finish(top_of_book([ask(written, free=free, now=NOW + minute * 60_000)], top))
        times.append(read_instant(load_json(top.offers[0])["updated"]) - NOW)
    assert times == [0, 0, 120_000, 120_000]
