from decimal import Decimal

import pytest

from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.search.matching import card_rules
from gpumarket.market.search.request import Request
from gpumarket.records.fields import Fields
from sim.market import offer

H100 = {"model": "NVIDIA H100 80GB HBM3", "vram_mb": 81559}


def meets(gpu, /, **request):
    return all(holds(gpu) for _, _, holds in card_rules(Request.of(request)))


@pytest.mark.parametrize("stated", [{}, {"access": "passthrough"}])
@pytest.mark.parametrize(
    ("block", "whole", "access", "vram_mb"),
    [
        ({**H100, "model": "NVIDIA H100 80GB HBM3 MIG 1g.10gb"}, "H100 80GB", "mig", 10_240),
        ({**H100, "profile": "3g.40gb"}, "H100 80GB", "mig", 40_960),
        ({**H100, "profile": "1c.4g.40gb"}, "H100 80GB", "mig", 10_240),
        ({**H100, "fraction": Decimal("0.5")}, "H100 80GB", "shared", 40_960),
        ({"model": "NVIDIA A10-4Q"}, "A10 24GB", "vgpu", 4096),
        ({"model": "NVIDIA A10", "vram_mb": 24_576, "profile": "A10-8C"}, "A10 24GB", "vgpu", 8192),
        ({"model": "GRID A100-2-10C", "vram_mb": 40_960}, "A100 40GB", "vgpu", 10_240),
    ],
)
def test_a_slice_never_passes_for_more_than_it_is(block, whole, access, vram_mb, stated):
    gpu, chip = Gpu.read(Fields(block | stated)), whole.split()[0]
    assert meets(gpu, gpu=f"{chip} {vram_mb // 1024}GB", access=access, vram_mb=vram_mb)
    assert not any(
        meets(gpu, **{key: value})
        for key, value in {"gpu": whole, "access": "passthrough", "vram_mb": vram_mb + 1}.items()
    )
    assert gpu.title == f"{block['model']} ({vram_mb // 1024}GB slice)"


def test_all_of_a_card_is_no_slice():
    gpu = Gpu.read(Fields({**H100, "fraction": 1, "access": "passthrough"}))
    assert meets(gpu, gpu="H100 80GB", access="passthrough") and gpu.title == H100["model"]


async def test_both_sides_of_a_lease_show_that_it_is_of_a_slice(market):
    seller = await market.add(sells={**offer(), "gpu": {**H100, "profile": "1g.10gb"}})
    buyer = await market.add()
    lease = await buyer.rent(gpu="H100")
    assert {each.lease(lease).gpu for each in (buyer, seller)} == {"NVIDIA H100 80GB HBM3 (10GB slice)"}
