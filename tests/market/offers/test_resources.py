"""Requests for processors, memory and disk, against offers that give them as job terms."""

import pytest

from gpumarket.market.book import Book
from gpumarket.market.search.matching import Quote
from gpumarket.market.search.misses import explain
from gpumarket.market.search.request import Request
from gpumarket.market.steps import finish
from gpumarket.schema.views import quote_json
from sim.market import offer
from tests.support.records import NOW, ask, best, parsed

TERMS = {"vcpuEach": 4, "ramMbEach": 16_384, "diskMb": 20_480, "noticeMs": 0}
UNSTATED = {**offer(cards=3), "gpumarket": {"jobs": TERMS}}
STATED = {**UNSTATED, "compute": {"vcpu": 2, "ram_mb": 8192}, "storage": [{"size_gb": 500}]}
DETECTED = {**STATED, "gpumarket": {"jobs": TERMS, "source": "detected"}}


@pytest.mark.parametrize(
    ("written", "asked", "gets"),
    [
        (UNSTATED, {"ram_mb": 16_384, "vcpu": 4, "disk_gb": 20}, (1, 4, 16_384)),
        (UNSTATED, {"ram_mb": 16_385}, (2, 8, 32_768)),
        (UNSTATED, {"ram_mb": 1, "count": 2}, (2, 8, 32_768)),
        (UNSTATED, {"ram_mb": 32_768, "max_price": "0.36"}, None),
        (UNSTATED, {"vcpu": 13}, None),
        (UNSTATED, {"disk_gb": 21}, None),
        (STATED, {"ram_mb": 8192, "count": 2}, (2, 2, 8192)),
        (STATED, {"ram_mb": 8193}, None),
        (STATED, {"disk_gb": 500}, (1, 2, 8192)),
        (STATED, {"disk_gb": 21, "image": "python"}, None),
        (DETECTED, {"vcpu": 12}, (3, 12, 49_152)),
    ],
)
def test_a_request_gets_what_a_job_would(written, asked, gets):
    (book := Book()).add(ask(written), NOW)
    matches = best(book, Request.of(asked), NOW)
    rows = [quote_json(each.offer, Quote(each.size, each.rate), NOW) for each in matches]
    assert [(row["count"], row["vcpu"], row["ram_mb"]) for row in rows] == ([gets] if gets else [])
    assert all(each.offer.pricing.sells(each.size) for each in matches)


@pytest.mark.parametrize(
    ("asked", "told"),
    [({"ram_mb": 65_536}, "at most 3 cards and 48GB of memory"), ({"disk_gb": 21}, "at most 20GB of disk")],
)
def test_a_miss_says_what_the_terms_give(asked, told):
    (nearest,) = finish(explain([(parsed(UNSTATED), None)], Request.of(asked))).nearest
    assert told in nearest
