import pytest

from gpumarket.lease.gauges import Gauges
from gpumarket.node.owner.card_watch import CardWatch
from gpumarket.node.seller.owner_rules import OwnerRules
from gpumarket.ports.card_use import user_of
from gpumarket.ports.rig import Reading, User

DESKTOP = (
    User("xorg", 30, 0, 400),
    User("kwin_x11", 60, 0, 2500),
    User("firefox", 35, 0, 2100),
    User("kitty", 2, 0, 90),
)


@pytest.mark.parametrize(
    ("users", "has_job", "found"),
    [
        ([], False, None),
        ([User("cs2", 15, 0, 300)], True, "cs2"),
        ([User("ollama", 0, 0, 9000)], True, "ollama"),
        ([User("obs", 2, 20, 300)], True, "obs"),
        ([User("chrome", 80, 0, 900)], True, "chrome"),
        ([User("cs2", None, None, 900)], True, "cs2"),
        ([User("worker", 5, 0, 100)] * 3, True, "worker"),
        ([User("exe", 20, 0, 300, is_browser=True)], True, None),
        ([User("starved", 6, 0, 400)], True, "starved"),
        ([User("starved", 6, 0, 400)], False, None),
        ([User("ghostty", 6, 0, 400), User("thumbnailer", 6, 0, 100)], True, None),
        ([User(None, 90, 0, 9000)], False, "a program"),
        ([User(None, 90, 0, 9000)], True, None),
    ],
)
def test_what_counts_as_the_owner_on_top_of_a_desktop(users, has_job, found):
    assert user_of(Reading(Gauges(100, 9000), (*DESKTOP, *users)), has_job) == found


@pytest.mark.parametrize(
    ("gauges", "has_job", "found"),
    [(Gauges(90, 6000), False, "a program"), (Gauges(90, 6000), True, None), (Gauges(100, 700), False, None)],
)
def test_with_no_list_of_programs_only_a_card_without_a_job_can_be_judged(gauges, has_job, found):
    assert user_of(Reading(gauges), has_job) == found


@pytest.mark.parametrize(
    ("name", "load", "has_job", "found"),
    [
        ("indie", 99, False, "indie"),
        ("firefox", 99, False, "firefox"),
        ("firefox", 60, False, None),
        ("kwin_x11", 99, False, None),
        ("indie", 99, True, None),
    ],
)
def test_with_no_load_for_each_program_the_whole_cards_stands_in(name, load, has_job, found):
    assert user_of(Reading(Gauges(load, 900), (User(name, memory_mb=450),)), has_job) == found


def first_ending_ms(reading_at, every_ms=250, start_ms=0):
    """When a lease on a card with these readings would be ended, within a minute."""
    watch = CardWatch()
    for at_ms in range(start_ms, 60_000, every_ms):
        watch.take(reading_at(at_ms), at_ms, OwnerRules(), True)
        if any(each and each.ends_leases for each in (watch.hindrance, watch.use)):
            return at_ms
    return None


def loaded(percent):
    return Reading(Gauges(percent), (User("program", percent, 0, 100),))


@pytest.mark.parametrize("start_ms", range(0, 1000, 70))
def test_a_game_that_dips_is_seen_and_spikes_are_not(start_ms):
    seen_ms = first_ending_ms(lambda ms: loaded(12 if ms % 1000 < 300 else 60), start_ms=start_ms)
    assert seen_ms - start_ms <= 2000
    for every_ms in (250, 1000):
        assert not first_ending_ms(lambda ms: loaded(90 * (ms % 4000 <= 1100)), every_ms, start_ms)
    assert not first_ending_ms(lambda ms: loaded(90 * (ms % 1000 < 200)), start_ms=start_ms)


def test_what_ended_a_job_keeps_the_card_afterwards():
    assert user_of(Reading(Gauges(), (User("starved", 6, 0, 400),)), False, was_used=True) == "starved"


@pytest.mark.parametrize(("dip_c", "ended_ms"), [(90, 20_000), (86, 20_000), (85, None)])
def test_heat_is_over_only_well_under_the_limit(dip_c, ended_ms):
    assert (
        first_ending_ms(lambda ms: Reading(Gauges(temperature_c=dip_c if ms % 9000 > 8000 else 94)))
        == ended_ms
    )


def test_a_card_whose_gauges_stop_is_gone_and_one_that_never_had_any_is_not():
    assert first_ending_ms(lambda ms: Reading(Gauges(0) if ms < 5000 else Gauges())) == 6000
    assert not first_ending_ms(lambda ms: Reading())
