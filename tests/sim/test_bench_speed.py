"""The benchmarks of speed, at their smallest. Each raises if what it times does not happen. No time is judged."""

import pytest

from sim.bench.bids import measure_bids
from sim.bench.growth import measure_growth
from sim.bench.intake import measure_intake
from sim.bench.leasing import measure_leasing
from sim.bench.spread import measure_spread
from sim.bench.stalls import measure_stalls
from sim.bench.startup import measure_startup

pytestmark = pytest.mark.usefixtures("forked_launches")


def test_a_lease_is_timed_from_a_connected_seller_and_from_a_stranger():
    assert [row["baseline_ms"] > 0 for row in measure_leasing(1, 1).values()] == [True] * 4


def test_every_ask_that_is_timed_reaches_the_book():
    assert list(measure_intake(100, 1)) == ["new_asks", "refreshes", "whole_refreshes"]


def test_a_price_reaches_every_book_and_a_message_every_bare_peer():
    assert measure_spread(2, 1)["p99"]["baseline_ms"] > 0


def test_status_is_timed_against_a_running_node():
    assert measure_startup(1)["status"]["ms"] > 0


def test_a_node_with_ten_times_the_rows_answers_every_call():
    assert {"search", "ledger", "rent", "read_whole"} <= measure_growth(10, 1, 10, 1).keys()


def test_a_node_answers_during_all_that_reads_or_changes_its_whole_book():
    assert len(measure_stalls(100, 4)["kinds"]) == 13


def test_a_bid_is_filled_in_each_round():
    assert measure_bids(3, 1)["all_match_ms"]["most"] > 0
