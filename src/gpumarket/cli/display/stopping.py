"""What `down` says first: each lease and job that stays open, and what will become of it."""

from collections.abc import Sequence

from gpumarket.cli.display.output import advise, hanging
from gpumarket.records.keys import short_id
from gpumarket.records.units import format_duration
from gpumarket.schema.jobs import JobJson
from gpumarket.schema.market import LeaseJson
from gpumarket.schema.status import StatusJson


def tell_what_stays(node: StatusJson, leases: Sequence[LeaseJson], jobs: Sequence[JobJson]) -> None:
    ordered, hosted = {job["lease"]: job for job in jobs}, node.get("hosted", ())
    advise("These stay open, and carry on if `gpumarket up` comes within the time given:")
    for lease in leases:
        job, name, left = ordered.get(lease["id"]), f"lease {short_id(lease['id'])}", _time_left(lease)
        cards = f"{lease['count']} x {lease['gpu']}"
        if lease["role"] == "seller" and (lease["id"] in hosted or lease["record"].get("job")):
            fate = f"A buyer's job keeps your {cards} for up to {left}, even from a game. Then it is stopped."
        elif lease["role"] == "seller":
            fate = f"Your {cards} earns nothing meanwhile, and its buyer gives up after {left}."
        elif job:
            name = f"job {job['id'][:8]}"
            fate = f"It goes on at its seller for up to {left}, which you owe. Then it is stopped."
        else:
            fate = f"You owe for {cards} for up to {left} more. Then its seller ends it."
        advise(hanging(f"  {name:<16}", fate))
    if node["jobs"]:
        advise("To have the cards back at once: `gpumarket up`, then `gpumarket pause`.")


def _time_left(lease: LeaseJson) -> str:
    prepaid_ms = max(0, (lease["voucher"] or {}).get("ms", 0) - lease["served_ms"])
    return format_duration(prepaid_ms + lease["record"]["creditWindowMs"])
