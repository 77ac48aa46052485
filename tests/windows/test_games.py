"""The counters here are SYNTHETIC: written after published names of instances, and captured from no PC."""

import pytest

from gpumarket.windows.games import Counters, Observation, report_of

PROCESSES = {
    4: "System",
    10: "dwm.exe",
    11: "vmmemWSL",
    12: "vmwp.exe",
    20: "ELDEN RING.exe",
    30: "chrome.exe",
}


def engine(pid, kind="3D", number=0, card="95CA"):
    return f"pid_{pid}_luid_0x00000000_0x0000{card}_phys_0_eng_{number}_engtype_{kind}"


def seen(engines, memory=None, more=None):
    return report_of(Observation(PROCESSES | (more or {}), 0, Counters(engines, memory or {})), ())


def test_a_job_the_desktop_and_what_has_no_name_are_left_out():
    engines = {
        engine(pid, kind): 99.0 for pid in (4, 10, 11, 12, 999) for kind in ("3D", "Cuda", "VideoEncode")
    }
    report = seen(engines, {"pid_11_luid_0x00000000_0x000095CA_phys_0": 20 * 2**30})
    assert report["load_percent"] == report["encoder_percent"] == report["memory_mb"] == {}


def test_a_programs_load_is_that_of_its_busiest_engine_over_all_its_processes():
    engines = {
        engine(20): 61.4,
        engine(20, "Compute_0", 2): 30,
        engine(20, card="A18D"): 9,
        engine(20, "Copy", 4): 90,
    }
    engines |= {
        engine(30): 10,
        engine(31): 12,
        engine(30, "VideoDecode", 3): 80,
        engine(30, "VideoEncode", 6): 7,
    }
    report = seen(engines, {"pid_20_luid_0x00000000_0x000095CA_phys_0": 3 * 2**30}, {31: "chrome.exe"})
    assert report["load_percent"] == {"elden ring": 61, "chrome": 22}
    assert (report["encoder_percent"], report["memory_mb"]) == ({"chrome": 7}, {"elden ring": 3072})


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -5.0, 1.8e19])
def test_a_counter_that_makes_no_sense_is_passed_over(value):
    assert seen({engine(20): value, "_Total": 50, "pid_x": 50})["load_percent"] == {}


def test_steam_counts_only_while_it_runs_and_the_owners_list_ignores_case_and_spaces():
    assert report_of(Observation(PROCESSES, 730, None), ["eldenr*", "cs2"]) == {
        "steam": False,
        "programs": ["eldenr*"],
    }
    assert [report_of(Observation({1: "Steam.exe"}, app, None), ())["steam"] for app in (0, 730)] == [
        False,
        True,
    ]
