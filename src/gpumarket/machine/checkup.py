"""What `doctor` says of this machine as a place for jobs."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpumarket.machine import cdi, problems
from gpumarket.machine.podman import is_rootless, podman
from gpumarket.machine.problems import Problem
from gpumarket.machine.trial import run_trial
from gpumarket.records.errors import CannotDo

_LINGERING = Path("/var/lib/systemd/linger")


class Finding(NamedTuple):
    check: str
    result: str
    found: str
    mend: str | None = None


async def examine_sandbox(devices: Sequence[str]) -> list[Finding]:
    """On a machine with no card every problem is only a warning, since a buyer needs none of this."""
    found = {
        "podman": Finding("podman", "skipped", ""),
        "limits": Finding("limits", "skipped", "they need a podman that works."),
        "cdi": Finding(
            "cdi", *(("ok", "a spec names every card.") if devices else ("skipped", "there is no card."))
        ),
    }

    def report(problem: Problem | None, *, is_fatal: bool = True) -> None:
        if problem:
            result = "failed" if devices and is_fatal else "warning"
            found[problem.check] = Finding(problem.check, result, problem.found, problem.mend)

    def passed(check: str, words: str) -> None:
        found[check] = Finding(check, "ok", words)

    await cdi.make_lazy_nodes(devices)
    report(in_specs := problems.of_specs(devices))
    if not shutil.which("podman"):
        report(problems.no_podman())
        return list(found.values())
    with tempfile.TemporaryDirectory(prefix="gpumarket-doctor-") as folder:
        # Without the cards too, so that one fault does not hide another.
        bare = verdict = await run_trial(Path(folder), "doctor", ())
        if devices and bare.isolation and not in_specs:
            verdict = await run_trial(Path(folder), "doctor", devices)
            if verdict.isolation:
                passed("device", "a trial job opened every card.")
    try:
        passed("podman", f"{await podman('--version')}.")
    except CannotDo as error:
        report(await problems.of_error(str(error), ()))
    if bare.isolation:
        passed("limits", "a trial job was held to its memory, processors, processes and system calls.")
    if verdict.isolation and verdict.isolation.has_namespace:
        passed("users", "jobs get a user namespace whose root is nobody here.")
    if verdict.isolation and not verdict.isolation.has_init:
        report(problems.no_init(), is_fatal=False)
    if verdict.isolation:
        passed("groups", "a trial job was given the interface of a group's private network.")
    report(verdict.no_network, is_fatal=False)
    report(verdict.problem, is_fatal=not verdict.isolation)
    report(await problems.of_subordinate_ids())
    return [*found.values(), *_lingering()]


def _lingering() -> list[Finding]:
    if not (is_rootless() and Path("/run/systemd/system").exists()):
        return []
    if (_LINGERING / problems.user_name()).exists():
        return [Finding("lingering", "ok", "jobs go on after you log out.")]
    mend = f"sudo loginctl enable-linger {problems.user_name()}"
    return [Finding("lingering", "warning", "systemd ends the node and its jobs when you log out.", mend)]
