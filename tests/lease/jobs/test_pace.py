from gpumarket.lease.jobs.pace import MAX_MOVING_MS, Pace


def moving_ms(bytes_each_second):
    pace, count = Pace(), 0
    for second, more in enumerate(bytes_each_second):
        pace.note("image", count := count + more, second * 1000)
    return pace.moving_ms


def test_bytes_at_the_least_rate_excuse_all_their_time_and_slower_ones_their_share():
    assert moving_ms([100_000] * 60) == 60_000
    assert moving_ms([25_000] * 60) == 15_000


def test_a_fast_download_excuses_its_pauses_but_no_stall_after_it():
    assert moving_ms([10**9, 0, 0, 0, 0] * 12 + [0] * 600) == 65_000


def test_no_download_is_excused_for_ever():
    assert moving_ms([10**6] * 10_000) == MAX_MOVING_MS


def test_a_count_that_starts_again_earns_nothing_twice():
    assert moving_ms([100_000, -100_000] * 30) == 1000
