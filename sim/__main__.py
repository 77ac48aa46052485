"""python -m sim"""

import logging
import multiprocessing
import os
import resource
import shutil
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpumarket.cli.display.output import advise, print_json, print_pairs, print_table, say
from gpumarket.cli.main import run_command
from gpumarket.cli.options.common import AsJson
from sim.checks import Violation
from sim.evidence import Evidence, Json
from sim.page import render_page
from sim.practice.command import practice
from sim.report import print_report, summarise
from sim.run import Plan, simulate
from sim.scenario import DEFAULT, Scenario

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_LEAST_LEASES = 10

Seed = Annotated[int, typer.Option(help="The same seed gives the same run.")]
Minutes = Annotated[float, typer.Option(min=0.1, max=10_000, help="Time with faults. Calm follows it.")]
ScenarioFile = Annotated[Path, typer.Option("--scenario", help="A scenario in TOML.", show_default=False)]
Html = Annotated[Path | None, typer.Option(help="Also write a page of charts here.")]
WithFaults = Annotated[bool, typer.Option(help="Without faults, it shows the market on a good day.")]


class Bench(StrEnum):
    LEASING = "leasing"
    FAR_LEASING = "far-leasing"
    INTAKE = "intake"
    SPREAD = "spread"
    STARTUP = "startup"
    GROWTH = "growth"
    STALLS = "stalls"
    MATCHING = "matching"
    REDEMPTION = "redemption"
    HUB_CAPACITY = "hub-capacity"
    BIDS = "bids"
    JOBS = "jobs"
    RERUNS = "reruns"
    FIRST_SEND = "first-send"
    MOVE = "move"
    LARGE_TREES = "large-trees"
    ENDPOINT = "endpoint"
    ENDPOINT_PREEMPTIONS = "endpoint-preemptions"
    BATCH = "batch"
    IDLE = "idle"
    PREEMPTION = "preemption"
    RELAY = "relay"
    RANKS = "ranks"
    FAR_RANKS = "far-ranks"
    ALL_REDUCE = "all-reduce"
    SCALE = "scale"
    TRAFFIC = "traffic"
    PROOFS = "proofs"
    LIARS = "liars"
    LYING_MARKET = "lying-market"
    FUZZ = "fuzz"
    JOB_FUZZ = "job-fuzz"


@app.command()
def run(
    seed: Seed = 0,
    peers: Annotated[int, typer.Option(min=2, max=10_000)] = 30,
    minutes: Minutes = 5,
    scenario: ScenarioFile = DEFAULT,
    faults: WithFaults = True,
    all_follow: Annotated[
        bool, typer.Option("--all-follow", help="Sellers keep a book even past 200 peers.")
    ] = False,
    html: Html = None,
    as_json: AsJson = False,
) -> None:
    """Run real nodes on a virtual clock and an in-memory network, and check the ten promises."""
    plan, began = Plan(seed, peers, minutes, faults, Scenario.load(scenario), all_follow), time.monotonic()
    evidence = simulate(plan)
    report = {"seed": seed, "minutes": minutes, "fault_rates": vars(plan.rates), **summarise(evidence)}
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    advise(f"It took {time.monotonic() - began:.1f} s and {peak_mb} MB.")
    _finish(evidence, report, html, as_json, _command(plan, scenario))


@app.command()
def sweep(
    seeds: Annotated[int, typer.Option(min=1, help="How many.")] = 500,
    first: Annotated[int, typer.Option(help="The first seed.")] = 0,
    minutes: Minutes = 5,
    scenario: ScenarioFile = DEFAULT,
    jobs: Annotated[int, typer.Option(min=1, help="Processes.")] = multiprocessing.cpu_count(),
    as_json: AsJson = False,
) -> None:
    """Run many seeds, of 20 to 50 peers each, with faults."""
    base = Plan(minutes=minutes, scenario=Scenario.load(scenario))
    plans = [replace(base, seed=seed, peers=20 + seed % 31) for seed in range(first, first + seeds)]
    leases, broken, counts = [], [], Counter[str]()
    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        for plan, report in pool.imap(_report_of, plans):
            leases.append(report["leases"])
            counts.update({name: report[name] for name in ("containers", "bids", "groups", "broken_groups")})
            counts["budget_endings"] += report["endings"].get("budget", 0)
            counts["preemptions"] += sum(report["preemptions"].values())
            counts.update(
                {f"hub_{name}": report["hub"][name] for name in ("holds", "crashes") if report["hub"]}
            )
            if report["violations"]:
                broken.append(plan.seed)
                _explain(report["violations"][:1], _command(plan, scenario))
    outcome = {
        "seeds": seeds,
        "leases": sum(leases),
        "fewest_leases": min(leases),
        **counts,
        "broken_seeds": broken,
    }
    print_json(outcome) if as_json else print_pairs(outcome.items())
    raise typer.Exit(bool(broken))


@app.command()
def swarm(
    nodes: Annotated[int, typer.Option(min=3, max=100)] = 6,
    seed: Annotated[
        int, typer.Option(help="It fixes what is tried, but real timing differs from run to run.")
    ] = 0,
    minutes: Minutes = 1,
    faults: WithFaults = True,
    html: Html = None,
    as_json: AsJson = False,
) -> None:
    """Run real daemons over libp2p on loopback, kill, freeze and restart them, and check the same promises."""
    from sim.swarm import run_swarm

    evidence = run_swarm(nodes, seed, minutes * 60, faults)
    report = {"seed": seed, "minutes": minutes, **summarise(evidence)}
    _finish(
        evidence,
        report,
        html,
        as_json,
        f"python -m sim swarm --seed {seed} --nodes {nodes} --minutes {minutes:g}"
        + " --no-faults" * (not faults),
    )


@app.command()
def soak(
    minutes: Annotated[float, typer.Option(min=0.05, max=10_000, help="Time with churn.")] = 30,
    pace: Annotated[float, typer.Option(min=0.1, max=20, help="How many times the usual churn.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Keep real daemons under churn, and see whether their memory, tasks, descriptors or disk grow."""
    from sim.soak.run import print_soak, run_soak

    report = run_soak(minutes * 60, pace)
    (print_json if as_json else print_soak)(report)
    raise typer.Exit(bool(report["problems"]))


app.command(context_settings={"allow_interspersed_args": False})(practice)


@app.command()
def bench(
    only: Annotated[Bench | None, typer.Argument(help="Without it, all of them.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Much smaller: only to see that it runs.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure the product, each part beside a baseline."""
    from sim.bench import (
        batches,
        bids,
        endpoints,
        far_jobs,
        far_leasing,
        fuzz,
        groups,
        growth,
        hub_capacity,
        intake,
        job_fuzz,
        jobs,
        large_trees,
        leasing,
        liars,
        lying_market,
        matching,
        owner,
        proofs,
        redemption,
        relay,
        reruns,
        scale,
        shaped_link,
        spread,
        stalls,
        startup,
        traffic,
    )
    from sim.fakes.nvml import can_build
    from sim.postgres import MISSING, programs
    from sim.stand_ins import what_is_missing

    logging.getLogger("libp2p").addHandler(logging.NullHandler())  # It reports every stream that is cut off.
    no_jobs, no_cards = what_is_missing(), None if can_build() else "it needs a C compiler"
    no_tools = no_jobs or (
        None if shutil.which("rsync") and shutil.which("zstd") else "it needs rsync and zstd"
    )
    no_network = shaped_link.what_is_missing()
    no_link = no_tools or no_network
    no_postgres = None if programs() else MISSING
    # Each with what it lacks here, its quick sizes and its full ones.
    benches: dict[Bench, tuple[Callable[..., Json], str | None, tuple[int, ...], tuple[int, ...]]] = {
        Bench.LEASING: (leasing.measure_leasing, None, (2, 1), (60, 11)),
        Bench.FAR_LEASING: (far_leasing.measure_far_leasing, no_network, (1, 1, 0), (21, 4, 130)),
        Bench.INTAKE: (intake.measure_intake, None, (300, 1), (10_000, 3)),
        Bench.SPREAD: (spread.measure_spread, None, (2, 2), (20, 100)),
        Bench.STARTUP: (startup.measure_startup, None, (1,), (21,)),
        Bench.GROWTH: (growth.measure_growth, None, (20, 1, 100, 1), (1000, 10, 5000, 21)),
        Bench.STALLS: (stalls.measure_stalls, None, (300, 4), (100_000, 45)),
        Bench.MATCHING: (matching.measure_matching, None, (1000, 10), (100_000, 500)),
        Bench.REDEMPTION: (redemption.measure_redemption, None, (10, 2), (200, 25)),
        Bench.HUB_CAPACITY: (hub_capacity.measure_hub_capacity, no_postgres, (100, 14), (50_000, 2100)),
        Bench.BIDS: (bids.measure_bids, None, (10, 1), (1000, 30)),
        Bench.JOBS: (jobs.measure_jobs, no_jobs, (4, 1, 8), (128, 5, 1024)),
        Bench.RERUNS: (reruns.measure_reruns, no_tools, (20, 1, 1), (10_000, 350, 9)),
        Bench.FIRST_SEND: (far_jobs.measure_first_send, no_link, (20, 1), (10_000, 350)),
        Bench.MOVE: (far_jobs.measure_move, no_link, (1000, 1, 1), (10_000, 25, 10)),
        Bench.LARGE_TREES: (large_trees.measure_large_trees, no_jobs, (2, 20), (10_000, 100_000)),
        Bench.ENDPOINT: (endpoints.measure_endpoint, no_jobs, (10, 50, 1), (2000, 500, 30)),
        Bench.ENDPOINT_PREEMPTIONS: (endpoints.measure_preemptions, no_jobs, (10, 8), (300, 20)),
        Bench.BATCH: (batches.measure_batch, no_jobs, (10, 100), (10_000, 100_000)),
        Bench.IDLE: (owner.measure_idle, no_cards, (2,), (120,)),
        Bench.PREEMPTION: (owner.measure_preemption, no_cards or no_jobs, (1,), (10,)),
        Bench.RELAY: (relay.measure_relay, None, (4, 2), (100, 30)),
        Bench.RANKS: (groups.measure_ranks, no_jobs or groups.lacks_iperf(), (4, 10, 1), (256, 2000, 5)),
        Bench.FAR_RANKS: (groups.measure_far_ranks, no_link or groups.lacks_iperf(), (1, 1), (30, 3)),
        Bench.ALL_REDUCE: (groups.measure_all_reduce, no_link or groups.lacks_torch(), (1, 1), (50, 1)),
        Bench.SCALE: (scale.measure_scale, None, (300, 3), (100_000, 60)),
        Bench.TRAFFIC: (traffic.measure_traffic, None, (100, 2, 1), (10_000, 95, 4)),
        Bench.PROOFS: (proofs.measure_proofs, proofs.what_is_missing(), (128, 1), (2048, 5)),
        Bench.LIARS: (liars.measure_liars, None, (1, 1, 0, 10, 1), (4, 3, 2, 100, 10)),
        Bench.LYING_MARKET: (lying_market.measure_lying_market, None, (1, 1, 1), (3, 8, 60)),
        Bench.FUZZ: (fuzz.measure_fuzz, None, (2000,), (100_000,)),
        Bench.JOB_FUZZ: (job_fuzz.measure_job_fuzz, no_link or proofs.what_is_missing(), (20,), (600,)),
    }
    found: Json = {}
    for name in [only] if only else Bench:
        measure, missing, small, full = benches[name]
        if missing:
            advise(f"The benchmark of {name} is left out: {missing}.")
        else:
            found[name] = measure(*(small if quick else full))
    if as_json:
        print_json(found)
        return
    for title, figures in found.items():
        kinds = figures.pop("kinds", {})
        say(f"\n{title}")
        print_pairs((name, _in_words(value)) for name, value in figures.items())
        if kinds:
            headings = (f">{name.replace('_', ' ').upper()}" for name in next(iter(kinds.values())))
            print_table(("KIND", *headings), [(kind, *each.values()) for kind, each in kinds.items()])


def _in_words(figure: object) -> object:
    return (
        ", ".join(f"{name} {value}" for name, value in figure.items()) if isinstance(figure, dict) else figure
    )


def _report_of(plan: Plan) -> tuple[Plan, Json]:
    """A seed whose faults left it with few leases shows little, so it is run again for longer."""
    for minutes in (plan.minutes * times for times in (1, 2, 4)):
        report = summarise(simulate(longer := replace(plan, minutes=minutes)))
        if report["violations"] or report["leases"] >= _LEAST_LEASES:
            break
    return longer, report


def _command(plan: Plan, scenario: Path) -> str:
    more = ("" if scenario == DEFAULT else f" --scenario {scenario}") + (
        "" if plan.faults else " --no-faults"
    )
    more += " --all-follow" * plan.all_follow
    return f"python -m sim run --seed {plan.seed} --peers {plan.peers} --minutes {plan.minutes:g}{more}"


def _explain(violations: list[Json], command: str) -> None:
    for violation in violations:
        advise(f"\n{Violation(**violation)}\n  To see it again: {command}")


def _finish(evidence: Evidence, report: Json, html: Path | None, as_json: bool, command: str) -> None:
    (print_json if as_json else print_report)(report)
    _explain(report["violations"], command)
    if html:
        html.write_text(render_page(evidence, report), encoding="utf-8")
    raise typer.Exit(bool(report["violations"]))


if __name__ == "__main__":
    os.environ["GPUMARKET_FAIL_FAST"] = "1"  # For the real daemons that it starts.
    run_command(app, "sim")
