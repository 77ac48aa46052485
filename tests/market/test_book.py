import json

import pytest

from gpumarket.market.ask import MAX_ASK_BYTES, BadAsk, read_ask
from gpumarket.market.book import MAX_OFFERS_PER_SELLER, QUOTA_BURST, Book, Outcome
from gpumarket.market.search.request import Request
from gpumarket.records.packing import pack
from gpumarket.records.record import Record
from sim.market import offer
from tests.support.records import NOW, SELLER, STRANGER, ask, best


def listed(book, now=NOW):
    return [match.ask.seq for match in best(book, Request(), now)]


def rewritten(signer=SELLER, **changes):
    return pack(Record.read({**ask().record.to_json(), **changes, "sigs": []}).signed_by(signer).to_json())


@pytest.mark.parametrize(
    ("packed", "rule"),
    [
        (rewritten(padding="x" * MAX_ASK_BYTES), "size"),
        (b"\xc1", "shape"),
        (rewritten(type="gpumarket.lease"), "shape"),
        (rewritten(seq=-1), "shape"),
        (rewritten(free={"cards": 1}), "shape"),
        (rewritten(offer="not json"), "shape"),
        (rewritten(offer="{}"), "shape"),
        (rewritten(addrs=[1]), "shape"),
        (rewritten(deep=json.loads("[" * 16 + "]" * 16)), "shape"),
        (ask(life=900_001).packed, "life"),
        (ask(life=0).packed, "life"),
        (rewritten(STRANGER), "signature"),
        (ask().packed.replace(b"0.36", b"0.01"), "signature"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_provably_bad_is_rejected_by_its_rule(packed, rule):
    with pytest.raises(BadAsk) as raised:
        read_ask(packed)
    assert raised.value.code == rule


def test_an_offer_from_a_later_version_is_kept_and_synced_but_not_matched():
    book, later = (
        Book(),
        read_ask(rewritten(offer='{"id":"x","gpu":{"model":"X","access":"telepathy"}}', new=1)),
    )
    assert book.add(later, NOW) is Outcome.ACCEPTED
    assert (list(book), listed(book), book.on_sale) == ([later], [], 0)


def test_the_higher_seq_wins_and_then_the_higher_id():
    twins = sorted((ask(offer(usd=usd), seq=2) for usd in ("1", "2")), key=lambda each: each.id)
    for order in (twins, twins[::-1]):
        book = Book()
        for each in order:
            book.add(each, NOW)
        assert book.add(ask(seq=1), NOW) is Outcome.STALE
        assert book.add(twins[1], NOW) is Outcome.DUPLICATE
        assert list(book) == [twins[1]]


def test_an_ask_is_listed_from_30_seconds_early_until_it_expires():
    book = Book()
    assert book.add(ask(), NOW - 30_001) is Outcome.EARLY
    assert book.add(ask(), NOW - 30_000) is Outcome.ACCEPTED
    assert (listed(book, NOW + 179_999), listed(book, NOW + 180_000)) == ([1], [])
    assert Book().add(ask(), NOW + 180_000) is Outcome.EXPIRED


@pytest.mark.parametrize("heard_at", [NOW, NOW + 5000])
def test_a_withdrawal_that_expires_first_still_keeps_the_old_ask_out(heard_at):
    book, old = Book(), ask(life=900_000)
    book.add(old, NOW)
    book.add(ask(seq=2, free=0, life=1000), heard_at)
    assert listed(book, NOW + 800_000) == []
    assert book.add(old, NOW + 800_000) is Outcome.STALE


def test_nothing_is_remembered_for_ever():
    book = Book()
    book.add(ask(), NOW)
    book.expire(NOW + 10**9)
    book.forget(929_999)
    assert book.add(ask(), NOW) is Outcome.DUPLICATE  # The clock was set forward and back.
    book.forget(930_000)
    assert (len(book), book.digest(), book.addrs_of(SELLER.key)) == (0, Book().digest(), ())


def test_a_sellers_quota_counts_only_its_new_asks_and_refills():
    book = Book()
    for seq in range(QUOTA_BURST):
        assert book.add(latest := ask(seq=seq), NOW) is Outcome.ACCEPTED
        assert book.add(latest, NOW) is Outcome.DUPLICATE
    assert book.add(ask(seq=10**6), NOW) is Outcome.OVER_QUOTA
    assert book.add(ask(seller=STRANGER), NOW) is Outcome.ACCEPTED
    assert book.add(ask(seq=10**6), NOW + 10) is Outcome.ACCEPTED


def test_one_seller_and_the_whole_book_have_a_limit_that_spares_updates():
    book = Book(max_asks=MAX_OFFERS_PER_SELLER + 1)
    outcomes = [book.add(ask({**offer(), "id": str(n)}), NOW) for n in range(MAX_OFFERS_PER_SELLER + 1)]
    assert outcomes[-2:] == [Outcome.ACCEPTED, Outcome.OVER_QUOTA]
    assert book.add(ask(seller=STRANGER), NOW) is Outcome.ACCEPTED
    assert book.add(ask(offer("A10"), seller=STRANGER), NOW) is Outcome.BOOK_FULL
    assert book.add(ask(seller=STRANGER, seq=2), NOW) is Outcome.ACCEPTED


def test_sizes_above_what_is_free_are_dropped():
    book = Book()
    book.add(ask(offer(usd="1", cards=8), free=3), NOW)
    assert [[m.rate for m in best(book, Request(count=n), NOW)] for n in (3, 4)] == [[3_000_000], []]
