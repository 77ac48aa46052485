"""Following jobs to their end, and saying how they ended."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, cast

from gpumarket.cli.display.job import JobScreen
from gpumarket.cli.display.output import advise, print_json, usd
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import short_id
from gpumarket.records.units import format_bytes, format_duration
from gpumarket.schema.jobs import JobJson

if TYPE_CHECKING:
    from gpumarket.client.client import Client

NODE_IS_AWAY = ("no_node", "no_answer")
NODE_BACK_WITHIN_S = 60
_SELLER_BACK_WITHIN_S = 30


def follow_jobs(
    client: "Client", screens: Mapping[str, JobScreen], *, until_running: bool = False
) -> list[JobJson]:
    """It waits through a restart of the node, which then goes on with the jobs."""
    done = dict[str, JobJson]()
    heard_s = lively_s = time.monotonic()
    fine_s = dict.fromkeys(screens, heard_s)
    while True:
        is_lively = False
        for job_id in [each for each in screens if each not in done]:
            try:
                screens[job_id].show_job(job := client.job(job_id))
                if not until_running or job.get("is_setting_up") or job["reason"] == "setup":
                    is_lively |= catch_up(client, job_id, screens[job_id])
            except CannotDo as error:
                if error.code not in NODE_IS_AWAY:
                    raise
                if time.monotonic() - heard_s > NODE_BACK_WITHIN_S:
                    advise(f"The job {job_id[:8]} goes on if the node is back within its credit window.")
                    raise
                time.sleep(0.5)
                break
            heard_s = time.monotonic()
            if not job["trouble"] or job["state"] in ("pending", "running"):
                fine_s[job_id] = heard_s
            is_over = job["finished"] or heard_s - fine_s[job_id] > _SELLER_BACK_WITHIN_S
            if is_over or (until_running and job["state"] == "running" and not job.get("is_setting_up")):
                done[job_id] = job
        if len(done) == len(screens):
            return [done[job_id] for job_id in screens]
        lively_s = heard_s if is_lively else lively_s
        time.sleep(min(max(0.02, (heard_s - lively_s) / 25), 0.25))


def exit_code_of(job: JobJson, wants_results: bool) -> int:
    is_whole = job["state"] == "completed" and (job["results"] == "fetched" or not wants_results)
    return 0 if is_whole else job["exit_code"] or 1


def catch_up(
    client: "Client",
    job_id: str,
    screen: JobScreen,
    kind: str = "jobs",
    make_room: Callable[[], None] = lambda: None,
) -> bool:
    """Whether there was more output."""
    before = screen.cursor
    for _ in range(64):  # Enough for a whole log, but bounded so that endless output hides no state.
        log = client.log(job_id, screen.cursor, kind)
        if log["output"]:
            make_room()
        screen.cursor = log["next"]  # First, or after a Ctrl-C it would be shown again.
        screen.show_output(log)
        if not log["output"]:
            break
    return screen.cursor != before


def stop_job(client: "Client", job_id: str, screen: JobScreen | None = None) -> JobJson:
    """Returns once it has used its notice, unless its seller is out of reach. Ctrl-C ends only the wait."""
    with suppress(KeyboardInterrupt):
        for turn in count():
            job = client.cancel_job(job_id)  # It waits a few seconds.
            with suppress(BrokenPipeError):
                if screen:
                    catch_up(client, job_id, screen)
            if job["state"] != "running" or job["trouble"]:
                return job
            if not turn:
                advise("It is still saving, within its notice. To stop waiting for it, press Ctrl-C.")
    return client.job(job_id)


def conclude(job: JobJson, as_json: bool, *, is_held: bool = False) -> None:
    name = job["id"][:8]
    if as_json:
        print_json(job)
    bill = f"{format_duration(job['billed_ms'])} for ${usd(job['paid_usd'])}"
    why = f": {job['detail']}" if job["detail"] and job.get("rank") else "."
    why = f" ({job['reason']}): {job['detail']}" if job["reason"] else why
    advise(f"Job {name} {job['state']}{why}" + (f" Billed {bill}." if job["leases"] and not is_held else ""))
    times = cast(dict[str, int], job.get("times_ms", {}))  # A node of 0.1.0 does not say.
    if job["leases"] and any(times.values()):
        spent = (f"{name} {format_duration(round(ms, -2))}" for name, ms in times.items() if ms > 50)
        advise(
            f"Time: {', '.join(spent)}."
            + f" Sent {format_bytes(job['sent_bytes'])}." * bool(job["sent_bytes"])
        )
    if is_held:
        advise(f"Its lease goes on. To stop paying: gpumarket release {short_id(job['lease'] or '')}")
    if job["results"] == "left":
        span = "until the lease's next job" if is_held else "for a day"
        advise(f"Its /out waits at the seller {span}: gpumarket cp {name}:/out DIR")
    elif job["results"] == "staged":
        advise(f"Its /out waits on the node for a week: gpumarket cp {name}:/out DIR")
    elif job["results"] == "waiting" and job["trouble"]:
        advise("The node keeps trying to fetch its results, for a day.")
    if job["checkpoint"] and job["state"] != "completed":
        advise(f"Its last checkpoint is kept for a week, in {job['checkpoint']}")
        advise(f"To go on from it: gpumarket run --resume {name}")
