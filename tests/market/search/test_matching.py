from decimal import Decimal

import pytest

from gpumarket.market.offers.pricing import Size
from gpumarket.market.search.affinity import Affinity
from gpumarket.market.search.matching import match
from gpumarket.market.search.request import Request
from gpumarket.records.errors import BadInput
from sim.market import offer
from tests.support.records import parsed

HALF = Decimal("0.5")
DESK = {
    **offer("GeForce RTX 4080", driver="560.35.03", runtime="CUDA 12.10"),
    "compute": {"arch": "x86_64", "model": "AMD Ryzen(TM) 9 7950X"},
    "location": {"countries": ["NL", "BE"]},
    "storage": [{"size_gb": 400}, {"size_gb": 600}, {"type": "nvme"}],
    "labels": {"OS": "Linux", "speed": 900, "cpu.microarch": "zen4", "country": "US", "kernel": "6.1.10"},
}


def matches(written, free=None, **request):
    return bool(match(parsed(written), free, Request.of(request)))


@pytest.mark.parametrize(
    ("written", "request_", "expected"),
    [
        ({**offer("L4"), "compute": {"gpu": {"model": "T4"}}}, {"gpu": ["T4"]}, False),
        ({**offer(), "gpu": None, "compute": {"gpu": {"model": "T4"}}}, {"gpu": ["L4", "T4"]}, True),
        (offer(vram_mb=24564), {"vram_mb": 24576}, True),
        (offer(vram_mb=24564), {"vram_mb": 25600}, False),
        (offer(), {"vram_mb": 1}, False),
        (offer(cards=2, interconnect="nvswitch"), {"count": 2, "interconnect": "nvlink"}, True),
        (offer(cards=2, interconnect="nvlink"), {"count": 2, "interconnect": "nvswitch"}, False),
        (offer(cards=2), {"count": 2, "interconnect": "pcie"}, False),
        (offer(), {"interconnect": "nvlink"}, True),
        (offer(access="shared"), {"access": "shared"}, True),
        (offer(), {"access": "passthrough"}, False),
        (offer(), {"max_price": "0.36"}, True),
        (offer(), {"max_price": "0.359999"}, False),
        ({**offer(), "price": {"amount": 0, "currency": "EUR", "interval": "hour"}}, {}, True),
        ({**offer(), "price": {"amount": 0, "currency": "EUR", "interval": "hour"}}, {"max_price": 9}, False),
        (offer(), {"in_stock": True}, False),
        ({**offer(), "stock": "in_stock"}, {"in_stock": True}, True),
        ({**offer(), "stock": "preorder"}, {}, False),
        (offer(), {"vcpu": 1}, False),
        ({**offer(), "compute": {"ram_mb": 65536}, "memory": {"ram_mb": 8192}}, {"ram_mb": 8193}, False),
        (DESK, {"disk_gb": 1000, "cuda": "12.9"}, True),
        (DESK, {"disk_gb": 1001}, False),
        (DESK, {"cuda": "13"}, False),
        (offer(runtime="CUDA Version: 12.4, cuDNN 9"), {"cuda": "12.4"}, True),
        (offer("MI300X", runtime="6.2"), {"cuda": "6"}, False),
        (offer(runtime="ROCm 16.2"), {"cuda": "12"}, False),
    ],
)
def test_each_rule(written, request_, expected):
    assert matches(written, **request_) == expected


def test_an_ask_with_a_free_card_is_in_stock():
    assert matches(offer(), Size(1), in_stock=True)


@pytest.mark.parametrize(
    ("gpu", "vram_mb"),
    [
        (
            {"model": "A100", "vram_mb": 81920, "access": "mig", "profile": "3g.40gb", "fraction": HALF / 2},
            40960,
        ),
        ({"model": "A100", "access": "mig", "profile": "1g.10gb+me"}, 10240),
        ({"model": "L40S", "vram_mb": 46068, "access": "vgpu", "fraction": HALF}, 24576),
        ({"model": "L40S", "vram_mb": 24576, "access": "vgpu", "fraction": HALF}, 24576),
        ({"model": "A100-SXM4-80GB MIG 1g.10gb"}, 10240),
        ({"model": "A100 80GB", "vram_mb": 40960, "fraction": HALF}, 40960),
        ({"model": "RTX 4090 Laptop GPU", "vram_mb": 16376, "fraction": HALF}, 8192),
        ({"model": "Z900", "vram_mb": 24576, "access": "vgpu", "fraction": HALF}, 12288),
    ],
)
def test_a_slice_has_its_profiles_memory_or_its_share_of_the_cards(gpu, vram_mb):
    assert parsed({**offer(), "gpu": gpu}).gpu.vram_mb == vram_mb


HOLD = """speed>899 speed>=900 speed<1000 speed<=9e2 speed=900.0 speed==900 speed!=9 speed:in:90 os=LINUX os!=windows
    arch=amd64 arch=x86_64 arch:IN:amd gpu=geforce-rtx-4080 gpu:in:RTX cpu=amd-ryzen-9-7950x country=be country!=us
    gpu.runtime>12.9 gpu.driver>=560 gpu.driver=560.35.3 kernel>6.1.9"""
FAIL = """speed>900 speed<900 speed!=900 os>1 cpu.microarch>3 absent=1 absent!=1 absent<1 absent:in:a arch=arm64
    country=us country!=be gpu.runtime=12.1 gpu.driver<560"""


@pytest.mark.parametrize("rule", HOLD.split() + FAIL.split())
def test_each_affinity(rule):
    assert matches(DESK, affinities=[rule]) == (rule in HOLD.split())


def test_all_affinities_must_hold_and_spaces_do_not_matter():
    assert matches(DESK, affinities=[" Speed >= 2 ", "speed <= 900"])
    assert not matches(DESK, affinities=["speed>=2", "speed<=4"])


@pytest.mark.parametrize(
    "rule", ["speed", "speed>fast", "speed>", "=1", "speed=>1", "speed~1", "speed===1", "a b=1"]
)
def test_a_bad_affinity_is_bad_input(rule):
    with pytest.raises(BadInput):
        Affinity.parse(rule)
