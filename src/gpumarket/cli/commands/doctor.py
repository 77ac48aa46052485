"""The command that finds what is wrong."""

import typer

from gpumarket.cli.display.output import hanging, print_json, say
from gpumarket.cli.options.common import AsJson, home_of
from gpumarket.schema.status import CheckJson


def doctor(context: typer.Context, as_json: AsJson = False) -> None:
    """Check the driver, podman, CDI, limits, clock, reachability and hub, and say how to fix each.

    Example: gpumarket doctor
    """
    import trio

    from gpumarket.daemon.doctor import examine

    async def collect() -> None:
        async for check in examine(home_of(context)):
            checks.append(check)
            if not as_json:
                result = check["result"].upper() if check["result"] == "failed" else check["result"]
                say(hanging(f"{result:<8} {check['check']:<13}", check["found"]))
                if check["mend"]:
                    say(hanging(f"{'':<9}{'fix':<13}", check["mend"]))

    checks: list[CheckJson] = []
    trio.run(collect)
    if as_json:
        print_json(checks)
    if any(check["result"] == "failed" for check in checks):
        raise typer.Exit(1)
