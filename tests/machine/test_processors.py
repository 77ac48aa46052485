"""On a machine of four cores, whose two threads each are numbered side by side."""

import pytest

from gpumarket.machine import processors


@pytest.fixture(autouse=True)
def _machine(tmp_path, monkeypatch):
    for number in range(8):
        (folder := tmp_path / f"cpu{number}/topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(f"{number & ~1}-{number | 1}\n")
    monkeypatch.setattr(processors, "_PROCESSORS", tmp_path)
    monkeypatch.setattr(processors.os, "sched_getaffinity", lambda _: set(range(8)), raising=False)


def test_jobs_get_cores_of_their_own_before_they_share_one():
    first = processors.choose(2, [])
    second = processors.choose(2, [first])
    assert sorted(number // 2 for number in first + second) == [0, 1, 2, 3]
    assert sorted(first + second + processors.choose(4, [first, second])) == list(range(8))


def test_a_job_gets_no_more_than_the_machine_has():
    assert sorted(processors.choose(99, [[0, 1]])) == list(range(8))
