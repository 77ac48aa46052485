"""The CloudEvents that a change to a lease gives to the settlement hook."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpumarket.lease.lease import Lease, Role
from gpumarket.records.money import format_usd
from gpumarket.records.units import format_instant

TYPE_PREFIX = "com.logicsrc.openswarm.gpumarket."
PAID = TYPE_PREFIX + "lease.paid.v1"
REDEEMED = "com.logicsrc.openswarm.ippay.voucher.redeemed.v1"
CUMULATIVE = (PAID, REDEEMED)  # Each states a total, so only the latest need be delivered.


@dataclass(frozen=True, slots=True)
class Event:
    id: str  # The same whenever this event is delivered again.
    type: str
    subject: str  # The lease's id. At a hub it may be a key.
    text: str  # The whole CloudEvent, as JSON.

    @property
    def data(self) -> dict[str, Any]:
        data: dict[str, Any] = json.loads(self.text)["data"]
        return data


def events_between(old: Lease | None, new: Lease) -> list[Event]:
    """What happened, in order. A proposal that was never countersigned was never a lease, and has none."""
    if not new.granted:
        return []
    happened = {
        "granted": old is None or not old.granted,
        "started": new.started_ms is not None and (old is None or old.started_ms is None),
        "paid": new.signed_ms > (old.signed_ms if old else 0),
        "ended": new.ended and (old is None or not old.ended),
    }
    return [_event(new, what) for what, did in happened.items() if did]


def write_event(
    source: str, kind: str, subject: str, cause: str, at_ms: int, data: Mapping[str, object]
) -> Event:
    """`source` is the key of whoever tells of it. The same `cause` always gives the same id."""
    event_id = "evt_" + hashlib.sha256(cause.encode()).hexdigest()[:32]
    event = {
        "specversion": "1.0",
        "id": event_id,
        "source": f"urn:openswarm:{source}",
        "type": kind,
        "subject": subject,
        "time": format_instant(at_ms),
        "datacontenttype": "application/json",
        "data": data,
    }
    return Event(event_id, kind, subject, json.dumps(event, separators=(",", ":")))


def _event(lease: Lease, what: str) -> Event:
    cause = f"{lease.id} {lease.role} {what}" + (f" {lease.signed_ms}" if what == "paid" else "")
    end = (lease.seller_end or lease.buyer_end) if what in ("paid", "ended") else None
    own_key = lease.agreement.buyer if lease.role is Role.BUYER else lease.agreement.seller
    data = {
        "role": lease.role,
        "record": lease.agreement.record.to_json(),
        "voucher": lease.voucher.record.to_json() if lease.voucher else None,
        "end": end.record.to_json() if end else None,
        "reason": end.reason if end else None,
        "billed_ms": lease.billed_ms,
        "paid_usd": format_usd(lease.paid),
    }
    return write_event(own_key, f"{TYPE_PREFIX}lease.{what}.v1", lease.id, cause, lease.updated_ms, data)
