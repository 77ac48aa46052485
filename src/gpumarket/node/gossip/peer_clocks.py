"""This machine's clock beside those of its peers. A wrong one hides every ask, so it has to be named."""

from attrs import define

from gpumarket.ports.clock import Clock
from gpumarket.ports.network import Network


@define(eq=False, slots=False)
class PeerClocks:
    """Owns what each connected peer last said the time was."""

    _clock: Clock
    _network: Network

    def __attrs_post_init__(self) -> None:
        # Each peer's time at zero on the steady clock, so that setting our own clock shows at once.
        self._origins_ms: dict[str, int] = {}

    def note(self, peer: str, their_ms: int) -> None:
        peers = set(self._network.peers())
        self._origins_ms = {key: origin_ms for key, origin_ms in self._origins_ms.items() if key in peers}
        self._origins_ms[peer] = their_ms - self._clock.steady_ms()

    def ahead_ms(self) -> tuple[int | None, int]:
        """How far it is ahead of the middle one of its peers, and how many they are. A tie goes its way."""
        clock, peers = self._clock, set(self._network.peers())
        own_ms = clock.now_ms() - clock.steady_ms()
        apart = sorted(own_ms - origin_ms for key, origin_ms in self._origins_ms.items() if key in peers)
        if not apart:
            return None, 0
        return min(apart[(len(apart) - 1) // 2], apart[len(apart) // 2], key=abs), len(apart)
