import json
from types import SimpleNamespace

import pytest

from gpumarket.store.store import Store


@pytest.mark.parametrize("token", [None, SimpleNamespace(name="agent", scopes=())], ids=["owner", "token"])
def test_finding_a_job_by_its_lease_takes_no_longer_in_a_long_history(token, monkeypatch):
    monkeypatch.setattr("gpumarket.store.jobs.run_of", lambda row: row["id"])
    store, counts = Store(None), []

    def add(name, *leases):
        store.runs.add(name, "{}", "agent")
        store.write("UPDATE runs SET text = ? WHERE id = ?", [json.dumps({"leases": leases}), name])

    def count_steps():
        steps = []
        store.connection.set_progress_handler(lambda: steps.append(1), 1)
        assert (store.runs.last_on("held", token), store.runs.last_on("none", token)) == ("second", None)
        store.connection.set_progress_handler(None, 1)
        counts.append(len(steps))

    with store.atomic():
        add("first", "held")
        add("second", "preempted", "held")
        for start in (0, 100):
            for number in range(start, start + 100):
                add(f"job {number}", f"lease {number}")
            count_steps()
    assert counts[1] <= counts[0]
