import os

from gpumarket.machine import processes
from gpumarket.machine.processes import Census, Process, Programs, find_process


def test_a_young_process_is_examined_at_every_look_and_an_old_one_in_its_turn(tmp_path, monkeypatch):
    def examined_in(looks):
        examined.clear()
        for _ in range(looks):
            census.look()
        return examined.count(999)

    examined = []
    census = Census(examined.append, tmp_path)
    for pid in range(400):
        (tmp_path / str(pid)).mkdir()
    census.look()
    (tmp_path / "999").mkdir()
    monkeypatch.setattr(processes, "_YOUNG_FOR_S", 10**6)
    assert examined_in(50) == 50
    monkeypatch.setattr(processes, "_YOUNG_FOR_S", 0)
    assert examined_in(50) == 0


def test_processes_are_listed_again_when_the_kernel_counts_a_change_and_now_and_then(tmp_path):
    census, loadavg = Census(str, tmp_path), tmp_path / "loadavg"
    loadavg.write_text("0.00 0.00 0.00 1/200 998\n")
    assert not any(census.look() for _ in range(3))
    loadavg.write_text("0.00 0.00 0.00 1/201 999\n")
    assert not census.look()
    (tmp_path / "999").mkdir()  # It was still being born.
    assert [*census.look()] == [999]
    (tmp_path / "999").rmdir()
    assert census.look()
    assert not all(census.look() for _ in range(30))


def test_a_known_process_gets_new_names_and_keeps_its_container():
    found = find_process(os.getpid(), Process(("launcher",), "abc"))
    assert found == find_process(os.getpid())._replace(container="abc")


def test_the_programs_on_a_card_are_matched_without_regard_to_spaces():
    on_cards = [Process(("eldenring",), None), Process(("the sims",), "abc"), None]
    found = set(Programs().running(["elden ring", "thesims", "no such game"], on_cards))
    assert {("elden ring", None), ("thesims", "abc")} == found
