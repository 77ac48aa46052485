import pytest

from sim.bench.hub_capacity import measure_hub_capacity
from sim.bench.liars import measure_liars
from sim.bench.lying_market import measure_lying_market
from sim.bench.matching import measure_matching
from sim.bench.redemption import measure_redemption


def test_the_book_and_sqlite_give_the_same_answers_to_every_kind_of_request():
    figures = measure_matching(1500, 20)  # It raises if they differ.
    assert 0 < figures["matching_nothing"] < 100 and len(figures["kinds"]) == 11


@pytest.mark.usefixtures("forked_launches")
def test_the_redemption_benchmark_pays_every_voucher_that_it_times():
    assert measure_redemption(3, 2)["redemptions"] == 12


@pytest.mark.usefixtures("forked_launches", "postgres")
def test_the_hubs_benchmark_pays_every_voucher_and_pgbench_runs_its_statements():
    assert measure_hub_capacity(100, 14)["pgbench_per_s"] > 0  # It raises unless the audit agrees.


def test_real_daemons_rent_from_the_honest_seller_behind_a_refuser_and_a_frozen_one():
    figures = measure_liars(1, 1, 0, 10, 1)  # It raises if any other is leased from.
    assert figures.keys() == {"no_liars", "liars"}


def test_among_liars_a_verifying_buyer_is_served_and_one_that_goes_by_price_pays_impostors():
    verified, by_price = measure_lying_market(1, 1, 0).values()
    assert (verified["served_percent"], verified["usd_paid_to_impostors"], verified["violations"]) == (
        100,
        0,
        0,
    )
    assert verified["cost_ratio"] <= 1.1 and by_price["usd_paid_to_impostors"] > 0
