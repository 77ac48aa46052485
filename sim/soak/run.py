"""Runs a soak, and says what grew."""

import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median_low

from gpumarket.api.events.ask_ring import KEPT_ASKS
from gpumarket.cli.display.output import advise, print_pairs, print_table, say
from sim.bench.nodes import processor_s
from sim.evidence import Json
from sim.soak.churn import KEEPS_ASKS, Churn
from sim.soak.guest import import_ahead
from sim.soak.resident import Use

_SAMPLES = 60
_PARTS = 6  # The first two are warm-up. The third is compared with the last.
_MOMENTS = ("start", "warm", "last", "calm")
_CALM_WITHIN_S = 60
# More than this between the two parts is a problem. Less is how much one moment differs from another.
_SLACK = {"memory_kb": 4096, "tasks": 40, "threads": 4, "descriptors": 8}
_KEPT_ASKS_KB = 3 * KEPT_ASKS


def run_soak(duration_s: float, pace: float) -> Json:
    import_ahead()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpumarket-soak-")))
        churn = Churn(stack, folder, pace)
        residents, before_s = churn.residents, sum(processor_s(each.process) for each in churn.residents)
        samples = _sample_churn(churn, duration_s)
        busy_s = sum(processor_s(each.process) for each in residents) - before_s
        deadline = time.monotonic() + _CALM_WITHIN_S
        while (is_stuck := churn.has_live_leases()) and time.monotonic() < deadline:
            time.sleep(0.5)
        daemons = {
            each.name: growth(samples[each.name]) | {"calm": each.use()._asdict()} for each in residents
        }
        problems = [
            f"{name}: {text}"
            for name, found in daemons.items()
            for text in excesses(found, keeps_asks=name == KEEPS_ASKS)
        ]
        problems += [
            f"{each.name}: Traceback{text[:2000]}" for each in residents for text in each.tracebacks()
        ]
        problems += [f"a lease was still live {_CALM_WITHIN_S} s after the churn."] * is_stuck
        return {
            "minutes": duration_s / 60,
            "pace": pace,
            "done": dict(churn.done),
            "refused": dict(churn.refused),
            "percent_of_a_core": round(100 * busy_s / duration_s, 1),
            "daemons": daemons,
            "problems": problems,
        }


def growth(samples: Sequence[Use]) -> Json:
    size = len(samples) // _PARTS
    warm, last = _typical(samples[2 * size : 3 * size]), _typical(samples[-size:])
    leases = last.leases - warm.leases
    return {
        "start": samples[0]._asdict(),
        "warm": warm._asdict(),
        "last": last._asdict(),
        "database_kb_per_lease": round((last.database_kb - warm.database_kb) / leases, 1) if leases else None,
    }


def excesses(found: Json, *, keeps_asks: bool = False) -> list[str]:
    warm, last = found["warm"], found["last"]
    by_design = {"memory_kb": keeps_asks * _KEPT_ASKS_KB}
    return [
        f"{name} grew from {warm[name]} to {last[name]}."
        for name, slack in _SLACK.items()
        if last[name] - warm[name] > slack + by_design.get(name, 0)
    ]


def print_soak(report: Json) -> None:
    load = ("percent_of_a_core", report["percent_of_a_core"])
    print_pairs([*report["done"].items(), *report["refused"].items(), load])
    for daemon, found in report["daemons"].items():
        say()
        rows = [(name, *(found[moment][name] for moment in _MOMENTS)) for name in Use._fields]
        rows.append(("database_kb_per_lease", "", "", found["database_kb_per_lease"] or "-", ""))
        print_table((daemon.upper(), *(f">{moment.upper()}" for moment in _MOMENTS)), rows)
    for problem in report["problems"]:
        advise(problem)


def _sample_churn(churn: Churn, duration_s: float) -> dict[str, list[Use]]:
    samples = {each.name: [each.use()] for each in churn.residents}
    count, began = max(_PARTS, min(_SAMPLES, int(duration_s))), time.monotonic()
    with ThreadPoolExecutor(len(acts := churn.acts())) as pool:
        actors = [pool.submit(churn.repeat, *act) for act in acts.items()]
        try:
            for number in range(1, count + 1):
                time.sleep(max(0, began + duration_s * number / count - time.monotonic()))
                if any(actor.done() for actor in actors):  # It failed, and its result says how.
                    break
                for each in churn.residents:
                    samples[each.name].append(use := each.use())
                    shown = "  ".join(f"{name} {value}" for name, value in use._asdict().items())
                    advise(f"{time.monotonic() - began:5.0f} s  {each.name:<13}  {shown}")
        finally:
            churn.calm.set()
        for actor in actors:
            actor.result()
    return samples


def _typical(samples: Sequence[Use]) -> Use:
    return Use(*map(median_low, zip(*samples, strict=True)))
