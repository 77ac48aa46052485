"""Rents two H100s at no more than $4 an hour, and gives them back whatever happens."""

from gpumarket import CannotDo, Market

with Market() as market:
    try:
        with market.rent(gpu="H100", count=2, max_price="4", term="1h") as lease:
            print(f"{lease.count} x {lease.gpu} at ${lease.usd_per_hour:.2f} an hour")
            market.sleep("200ms")  # Here you would use it: market.run(lease=lease.id, image=...)
    except CannotDo as error:
        raise SystemExit(f"No lease: {error}") from None
    print(f"Released, for ${market.lease(lease).paid_usd}")
