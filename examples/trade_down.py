"""Hold one RTX 4090 for half an hour: replace it when it is lost, and move when another is a tenth cheaper.

Try it with no money:  python -m sim practice -- python examples/trade_down.py
"""

import time
from decimal import Decimal

from gpumarket import CannotDo, Market

with Market() as market:
    held, end = None, time.monotonic() + 30 * 60
    try:
        while (left := int(end - time.monotonic())) > 0:
            if held and (held := market.lease(held)).state == "ended":
                print(f"the lease has ended: {held.reason}")
                held = None
            limit = held.usd_per_hour * Decimal("0.9") if held else Decimal("0.60")
            try:  # With a term, it ends even if this program is killed.
                old, held = held, market.rent(gpu="4090", max_price=limit, term=f"{left + 60}s")
                print(f"rented at ${held.usd_per_hour:.3f} an hour, with {left // 60} minutes to go")
                if old:
                    market.release(old)
            except CannotDo as error:
                if error.code not in ("no_match", "refused"):
                    raise
            time.sleep(min(30, left))
    finally:
        if held:
            market.release(held)
