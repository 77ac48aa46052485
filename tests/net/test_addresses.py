import pytest

from gpumarket.net.addresses import Endpoint, key_of, peer_id_of, reachable_at, read_listen, read_peer
from gpumarket.records.errors import BadInput
from tests.support.records import SELLER

PEER = peer_id_of(SELLER.key)


def test_a_key_is_its_own_peer_id():
    assert str(PEER).startswith("12D3KooW")
    assert key_of(PEER) == SELLER.key


def test_a_peers_address_gives_its_place_and_key():
    assert read_peer(f" /ip6/::1/tcp/9/p2p/{PEER}\n") == (Endpoint("ip6", "::1", 9), SELLER.key)


@pytest.mark.parametrize(
    "text",
    ["", "127.0.0.1:9", "/ip4/127.0.0.1/tcp/9", f"/ip4/127.0.0.1/udp/9/p2p/{PEER}", "/ip4/1/tcp/9/p2p/x"],
)
def test_a_bad_peer_address_shows_a_good_one(text):
    with pytest.raises(BadInput, match="such as /ip4/"):
        read_peer(text)


def test_a_name_is_no_place_to_listen():
    with pytest.raises(BadInput):
        read_listen("/dns4/localhost/tcp/0")


def test_a_wildcard_is_announced_as_each_real_address_with_loopback_last():
    hosts = [endpoint.host for endpoint in reachable_at(Endpoint("ip4", "0.0.0.0", 9))]
    assert "0.0.0.0" not in hosts
    assert hosts[-1].startswith("127.")
