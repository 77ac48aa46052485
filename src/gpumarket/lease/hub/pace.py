"""How seldom a busy hub asks to be called. It says so in its record, in each hold, and beside a seller's earnings."""

from gpumarket.records.fields import Fields
from gpumarket.records.units import HOUR_MS

MAX_PACE_MS = HOUR_MS
PAUSES_IN_A_HOLD = 4  # At least, so that the rest of a hold is left for an outage.
# Of the hub and its books. Made more often, they would cost it more than redemptions do.
PACES_BETWEEN_CHECKS = 6


def read_pace(fields: Fields) -> int:
    return min(fields.integer("redeemEveryMs"), MAX_PACE_MS) if "redeemEveryMs" in fields else 0


def write_pace(redeem_every_ms: int) -> dict[str, int]:
    return {"redeemEveryMs": redeem_every_ms} if redeem_every_ms else {}
