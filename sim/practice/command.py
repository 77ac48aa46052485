"""python -m sim practice"""

import math
from pathlib import Path
from typing import Annotated

import typer

from gpumarket.cli.display.output import print_json
from gpumarket.cli.options.common import AsJson, typed
from gpumarket.records.errors import BadInput
from gpumarket.records.money import typed_usd
from sim.run import Plan
from sim.scenario import DEFAULT, Scenario

SCENARIO = DEFAULT.with_name("practice.toml")


def practice(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- COMMAND]", help="The strategy. Without one, the API's address is printed."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="It fixes the people, their prices and when they leave.")] = 0,
    peers: Annotated[int, typer.Option(min=2, max=200, help="Besides you.")] = 24,
    minutes: Annotated[float, typer.Option(min=0.1, max=1440, help="Of the market's time, at most.")] = 60,
    speed: Annotated[float, typer.Option(min=1, max=1000, help="Market seconds in a real one.")] = 60,
    balance: Annotated[str, typer.Option(metavar="USD", help="Your play money at the hub.")] = "100",
    scenario: Annotated[Path, typer.Option(help="A scenario in TOML.", show_default=False)] = SCENARIO,
    as_json: AsJson = False,
) -> None:
    """Try a strategy against a simulated market, with the same client calls and no money."""
    from sim.practice.run import Practice, practise
    from sim.practice.score import print_score

    if math.isnan(minutes) or math.isnan(speed):
        raise BadInput("--minutes and --speed must be numbers.")
    if not typed("--balance", balance, typed_usd):
        raise BadInput("--balance must be above 0.")
    plan = Plan(seed, peers, minutes, faults=False, scenario=Scenario.load(scenario))
    report = practise(Practice(plan, speed, balance, command or (), is_stdout_taken=as_json))
    (print_json if as_json else print_score)(report)
    raise typer.Exit(bool(report["exit_code"]))
