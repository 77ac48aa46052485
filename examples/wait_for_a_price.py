"""Waits up to six hours for a card to come down to a price: python wait_for_a_price.py 4090 0.25

The node does the waiting, and rents the moment that an ask is cheap enough.
"""

import sys

from gpumarket import CannotDo, Market

gpu, price = sys.argv[1:]

with Market() as market, market.bid(gpu=gpu, max_price=price, expires_in="6h", budget="5") as bid:
    for now in market.prices(gpu):
        print(f"The cheapest {now.card} costs ${now.low_usd:.2f}. Waiting for ${price}.", flush=True)
    try:
        lease = market.lease(market.filled(bid).leases[-1])
    except CannotDo as error:
        raise SystemExit(f"No lease: {error}") from None
    print(f"Rented at ${lease.usd_per_hour:.2f} an hour")
