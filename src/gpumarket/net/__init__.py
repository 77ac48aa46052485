"""The network port on py-libp2p. No other package imports libp2p."""

import dns.asyncresolver
from multiaddr.resolvers import DNSResolver


def _leave_unconfigured(resolver: DNSResolver) -> None:
    resolver._resolver = dns.asyncresolver.Resolver(configure=False)


# libp2p makes one of these as it is imported, and one for each host. Each reads resolv.conf, and raises if that names
# no server, as it does until the network is up. None is ever asked: `zones.resolve` asks the system at each dial.
DNSResolver.__init__ = _leave_unconfigured
