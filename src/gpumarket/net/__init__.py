"""The network port on py-libp2p. No other package imports libp2p."""

from gpumarket.lazy_imports import deferring

# libp2p imports all that it has, and a node uses only TCP, Noise, yamux, gossipsub and a relay's messages.
_UNUSED = (
    *(f"libp2p.transport.quic.{name}" for name in ("config", "security", "stream", "transport", "utils")),
    *(f"libp2p.transport.{name}" for name in ("cmux", "websocket")),
    *(f"libp2p.security.{name}" for name in ("pnet", "secio", "tls")),
    *(f"libp2p.discovery.{name}" for name in ("bootstrap", "mdns", "upnp")),
    *(
        f"libp2p.relay.circuit_v2.{name}"
        for name in ("dcutr", "discovery", "performance_tracker", "protocol", "resources", "transport")
    ),
    *("libp2p.peer.persistent", "libp2p.rcmgr.manager", "libp2p.crypto.keystore", "libp2p.identity_utils"),
    *("multiaddr.resolvers", "prometheus_client", "cryptography.x509", "Crypto", "coincurve"),
)

with deferring(*_UNUSED):
    import libp2p.network.swarm
    import libp2p.pubsub.gossipsub
    import libp2p.relay.circuit_v2.pb

# Each host would make one, which reads resolv.conf and raises if that names no server, as it does until the network
# is up. None is ever asked: `zones.resolve` asks the system at each dial.
vars(libp2p.network.swarm)["DNSResolver"] = lambda: None
