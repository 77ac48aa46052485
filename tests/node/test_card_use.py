import pytest

from gpumarket.lease.gauges import Gauges
from gpumarket.node.card_use import user_of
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
