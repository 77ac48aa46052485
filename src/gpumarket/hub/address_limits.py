"""How much each address may ask of a hub's public port."""

import ipaddress
from collections.abc import Sequence
from contextlib import suppress

from fastapi import Request

from gpumarket.ports.clock import Clock
from gpumarket.rate_limits import RateLimit, RateLimiter

LARGE_BYTES = 32_768
_BURST_S = 10
_BYTES_PER_REQUEST = 4096  # So at the usual limit, 2 MiB every five seconds.
_CLAIMS_PER_REQUEST = 4  # They take about as long.


def key_limit(per_second: int) -> RateLimit:
    """For what adds rows for good: holds, addresses and withdrawals."""
    return RateLimit(6 * per_second, per_second / 20)


class AddressLimits:
    """Large bodies have a limit of their own, so whoever floods with them locks out nobody behind its router."""

    def __init__(self, clock: Clock, per_second: int, proxies: Sequence[str]) -> None:
        requests = RateLimit(_BURST_S * per_second, per_second)
        size = RateLimit(*(_BYTES_PER_REQUEST * each for each in requests))
        self._requests = RateLimiter(clock, lambda _: True, requests, requests)
        self._bytes = RateLimiter(clock, lambda _: True, size, size)
        self._proxies = [*map(ipaddress.ip_network, ("127.0.0.0/8", "::1", *proxies))]

    def admit(self, request: Request, most_bytes: int) -> None:
        """Before its body is read."""
        address, headers = self._address(request), request.headers
        size = most_bytes if "transfer-encoding" in headers else int(headers.get("content-length", 0))
        if size > LARGE_BYTES:
            self._bytes.take(address, min(size, most_bytes), "this address")
        self._requests.take(address, 1, "this address")

    def charge_claims(self, request: Request, count: int) -> None:
        self._requests.charge(self._address(request), count / _CLAIMS_PER_REQUEST)

    def _address(self, request: Request) -> str:
        """The nearest that is no proxy. One home has a whole /64 of IPv6."""
        forwarded = ",".join(request.headers.getlist("x-forwarded-for")).split(",")[-8:]
        found = ""
        with suppress(ValueError):
            for text in (request.client.host if request.client else "", *reversed(forwarded)):
                ip = ipaddress.ip_address(text.strip())
                ip = getattr(ip, "ipv4_mapped", None) or ip
                found = str(ip if ip.version == 4 else ipaddress.ip_network((ip, 64), strict=False))
                if not any(ip in proxy for proxy in self._proxies):
                    break
        return found
