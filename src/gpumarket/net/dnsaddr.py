"""Looking up a /dnsaddr address, as libp2p's bootstrap nodes and relays are usually named."""

from gpumarket.net.addresses import DNSADDR, Endpoint, Route, routes_in
from gpumarket.ports.network import NoAnswer

_MOST_LOOKUPS = 8  # Records may name further records.
_MOST_FOUND = 4


async def endpoints_of(route: Route) -> list[Endpoint]:
    """Those that the records give for this peer, over TCP."""
    import dns._features

    for unused in ("doh", "doq"):  # Where it finds them, it imports an HTTP client and QUIC.
        dns._features.force(unused, False)
    import dns.asyncresolver
    import dns.exception

    waiting, found, cause = [route.endpoint], list[Endpoint](), "its records name no TCP address of that peer"
    for _ in range(_MOST_LOOKUPS):
        if not waiting:
            break
        try:
            records = await dns.asyncresolver.Resolver().resolve(f"_dnsaddr.{waiting.pop(0).host}.", "TXT")
        except dns.exception.DNSException:
            cause = "its TXT records could not be looked up"
            continue
        texts = (b"".join(record.strings).decode(errors="replace") for record in records)
        for each in routes_in(text.removeprefix("dnsaddr=") for text in texts if text.startswith("dnsaddr=")):
            if each.key == route.key and not each.relay:
                (waiting if each.endpoint.kind == DNSADDR else found).append(each.endpoint)
    if not found:
        raise NoAnswer(f"{route.endpoint}: {cause}")
    return found[:_MOST_FOUND]
