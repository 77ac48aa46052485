import multiprocessing
from contextlib import ExitStack
from random import Random

from gpumarket.daemon.process import run_daemon
from sim.soak.churn import Churn
from sim.soak.resident import Use
from sim.soak.run import excesses, growth, print_soak

STEADY = Use(130_000, 100_000, 80, 4, 20, 200, 4000, 0, 0)


class ForkedLaunch:
    """A real daemon that is spared its imports, as in `tests.support.forked`."""

    def __init__(self, home, settings, daemon, **_):
        forks = multiprocessing.get_context("forkserver")
        self._ready = forks.Event()
        self.process = forks.Process(target=run_daemon, args=(home, daemon, settings, self._ready.set))
        self.process.start()

    def wait_until_ready(self):
        assert self._ready.wait(60)

    def stop(self):
        self.process.kill()
        self.process.join()


def test_a_leak_is_named_and_a_ledger_is_counted_by_the_lease(capsys):
    found = growth(
        [STEADY._replace(descriptors=20 + n, database_kb=200 + 8 * n, leases=n) for n in range(60)]
    )
    assert excesses(found) == ["descriptors grew from 44 to 74."]
    assert found["database_kb_per_lease"] == 8
    daemons = {"seller": found | {"calm": found["last"]}}
    print_soak({"done": {}, "refused": {}, "percent_of_a_core": 9, "daemons": daemons, "problems": []})
    assert ["descriptors", "20", "44", "74", "74"] in map(str.split, capsys.readouterr().out.splitlines())


def test_warming_up_and_one_busy_moment_are_no_growth():
    warming = [STEADY._replace(memory_kb=1000 * n) for n in range(20)]
    assert excesses(growth([*warming, *[STEADY] * 39, STEADY._replace(tasks=900)])) == []


def test_each_act_of_the_churn_works_on_real_daemons(tmp_path, monkeypatch):
    monkeypatch.setattr("sim.soak.resident.Launch", ForkedLaunch)
    with ExitStack() as stack:
        churn = Churn(stack, tmp_path, pace=1)
        churn.calm.set()  # So that no act lingers.
        for act in churn.acts():
            act(Random(0))
        uses = {each.name: each.use() for each in churn.residents}
        assert all(use.tasks and use.descriptors and use.database_kb for use in uses.values())
        assert uses["hub"].leases >= 4  # A guest's, a rent and a group of two.
        assert not any(each.tracebacks() for each in churn.residents)
