"""The benchmarks of the network, at their smallest. Their times and sizes are not judged here."""

import pytest

from sim.bench.far_leasing import measure_far_leasing
from sim.bench.fuzz import measure_fuzz
from sim.bench.relay import measure_relay
from sim.bench.scale import measure_scale
from sim.bench.shaped_link import ROUND_TRIP_S, what_is_missing

pytestmark = pytest.mark.usefixtures("forked_launches")


def test_malformed_messages_on_every_protocol_leave_an_honest_lease_running():
    found = measure_fuzz(2500)
    assert found["messages"] >= 2500 and found["fewest_on_one"]
    assert found["honest_lease"] == "running"
    assert (found["internal_errors"], found["tracebacks"]) == (0, 0)


def test_sellers_that_only_dial_out_are_leased_through_a_relay():
    assert measure_relay(2, 1)["leases_through_the_relay"] == 2


def test_a_follower_misses_no_refresh():
    found = measure_scale(150, 2)
    assert found["refreshes"] and found["missed"] == 0


@pytest.mark.skipif(bool(what_is_missing()), reason="it needs root, iproute2 and /dev/net/tun")
def test_a_lease_through_a_hub_takes_three_round_trips_at_the_least():
    found = measure_far_leasing(1, 1, 0)
    assert min(row["ms"] for row in found.values()) >= 3 * 1000 * ROUND_TRIP_S
