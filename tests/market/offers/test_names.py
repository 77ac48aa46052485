import pytest

from gpumarket.market.offers.names import boxed_vram_mb, parse_name

# Each row is one card, and no row's card is another's.
SAME = [
    [
        "RTX 4090",
        "NVIDIA GeForce RTX 4090",
        "rtx4090",
        "RTX_4090",
        "VGA controller [0300]: NVIDIA AD102 [GeForce RTX 4090] [10de:2684] (rev a1)",
        "RTX\u00a04090",
    ],
    ["RTX 4090 D", "GeForce RTX 4090D", "rtx4090d"],
    ["RTX 5090 D", "RTX5090D"],
    ["RTX 5090 D V2", "GeForce RTX 5090D v2", "rtx-5090-d-v2", "rtx5090dv2"],
    ["RTX 5000 Ada", "RTX 5000 Ada Generation"],
    ["RTX 5000 Ada Generation Embedded GPU"],
    ["B200", "GB100 [B200]", "3D controller [0302]: NVIDIA GB100 [B200] [10de:2901]"],
    ["GB10", "DGX Spark", "NVIDIA GB10"],
    ["RTX 4090 Laptop GPU", "rtx4090m", "GeForce RTX 4090 Mobile"],
    ["RTX 4070", "NVIDIA® GeForce RTX™ 4070"],
    ["RTX 4070 Ti", "RTX4070Ti", "4070ti"],
    ["RTX 4070 SUPER", "RTX 4070S", "rtx4070s"],
    ["RTX 4070 Ti SUPER", "RTX 4070S Ti", "rtx4070tis", "RTX 4070 TiS", "rtx4070tisuper"],
    ["RTX 3080", "GeForce RTX 3080 Lite Hash Rate"],
    ["RTX 8090 Ti", "geforce-rtx-8090-ti"],
    ["GTX 1660 SUPER", "GTX 1660S"],
    ["Quadro RTX 6000", "Q RTX 6000"],
    ["RTX A6000", "rtxa6000", "gpu_1x_a6000"],
    ["RTX 6000 Ada Generation", "RTX 6000Ada", "RTX A6000 Ada"],
    ["RTX PRO 6000 Blackwell Server Edition", "RTX PRO 6000 S", "rtxpro6000 SE"],
    ["RTX PRO 6000 Blackwell Workstation Edition", "RTX PRO 6000 WS"],
    ["TITAN RTX", "nvidia-titan-rtx", "TitanRTX"],
    ["Titan V", "NVIDIA TITAN V"],
    [
        "H100 SXM",
        "NVIDIA H100 HBM3",
        "gpu_8x_h100_sxm5",
        "h100sxm5",
        "H100-SXM5",
        "HGX H100",
        "DGX H100",
        "NVIDIA H100XM-80C",
    ],
    ["H100 PCIe", "H100 PCI-E", "NVIDIA H100 PCIe 5.0 x16"],
    ["H100 NVL", "H100NVL", "H100 NVL HBM3", "GH100 [H100L]"],
    ["H200", "8xH200", "H200x8", "p5e.48xlarge (H200)"],
    ["GH200", "NVIDIA GH200 480GB"],
    [
        "A100",
        "nvidia-tesla-a100",
        "GRID A100D-40C",
        "GRID A100-1-5C",
        "GA100 [A100]",
        "Standard_NC24ads_A100_v4",
        "a2-highgpu-1g A100",
        "NVIDIA A100 Tensor Core GPU",
    ],
    ["A10", "NVIDIA A10-24Q"],
    ["A10G", "NVIDIA A10G", "g5.xlarge A10G"],
    ["L4", "nvidia-l4"],
    ["L40", "NVIDIA L40"],
    ["L40S", "l40s", "L40 S", "NVIDIA L40S-48Q"],
    ["T4", "Tesla T4", "nvidia-tesla-t4", "Standard_NC4as_T4_v3"],
    ["V100 SXM", "Tesla V100-SXM2"],
    ["V100S PCIe", "Tesla V100S-PCIE"],
    ["RX 7900 XT", "AMD Radeon RX 7900 XT", "7900xt", "Navi 31 [Radeon RX 7900 XT/7900 XTX]"],
    ["RX 7900 XTX", "RX7900XTX", "Navi 31 [Radeon RX 7900 XTX]"],
    ["RX 7900 GRE", "Radeon RX 7900GRE"],
    ["W7900", "AMD Radeon PRO W7900"],
    ["MI300X", "AMD Instinct MI300X", "mi 300x"],
    ["MI300A", "Instinct MI300A", "MI-300A"],
    ["RX Vega 64", "Radeon Vega64"],
    ["Arc A770", "Intel(R) Arc(TM) A770 Graphics"],
    ["Arc Pro B60", "Intel Arc B60"],
    ["Max 1550", "Intel(R) Data Center GPU Max 1550"],
    ["Gaudi 2", "Intel Gaudi2", "Habana HL225", "HL-225"],
]


def finds(asked, offered, vram_mb=None):
    return parse_name(asked).accepts(parse_name(offered), vram_mb)


@pytest.mark.parametrize("row", SAME, ids=lambda row: row[0])
def test_each_spelling_finds_every_spelling_of_its_card_and_no_other_card(row):
    for asked in row:
        assert [offered for other in SAME for offered in other if finds(asked, offered)] == row, asked


@pytest.mark.parametrize(
    ("asked", "offered", "vram_mb", "found"),
    [
        ("H100", "H100 NVL", None, True),
        ("H100 SXM", "H100", None, False),
        ("RTX PRO 6000", "RTX PRO 6000 Blackwell Max-Q Workstation Edition", None, True),
        ("4090", "ASUS TUF Gaming RTX 4090 OC 24GB GDDR6X", None, True),
        ("A100 80GB", "A100-SXM4-80GB", None, True),
        ("a100-80g", "A100", 81920, True),
        ("A100 80GB", "A100", None, False),
        ("A100 80GB", "A100-80", None, True),
        ("A100 80GB", "A100-40", None, False),
        ("V100-32", "Tesla V100-SXM2-32GB", None, True),
        ("H200 SXM", "NVIDIA H200", None, True),
        ("H200 SXM", "NVIDIA H200 NVL", None, False),
        ("H200", "NVIDIA H200 NVL", None, True),
        ("Quadro RTX 6000", "RTX 6000 96GB", None, False),
        ("RTX PRO 6000", "RTX 6000 96GB", None, True),
        ("RTX 4000 Ada", "RTX 4000 20GB", None, True),
        ("Quadro RTX 6000", "RTX 6000 24GB", None, True),
        ("3060", "ASUS Dual RTX 3060 OC V2", None, True),
        ("A100 40GB", "A100 80GB PCIe", 81920, False),
        ("RTX4060Ti16GB", "RTX 4060 Ti", 16384, True),
        ("RX 580", "GTX 580", None, False),
        ("A40", "Intel Arc Pro A40", None, False),
        ("4070 tii", "RTX 4070", None, False),
        ("nvidia", "H100", None, True),
        ("nvidia", "4090", None, True),
        ("amd", "9900 XTX", None, True),
        ("RTX 6000 Blackwell", "RTX PRO 6000", None, True),
        ("RTX 6000 Blackwell", "Quadro RTX 6000", None, False),
        ("Radeon", "AMD Instinct MI300X", None, False),
        ("Graphics Device", "Graphics Device", None, True),
        ("Graphics Device", "RTX 4090", None, False),
    ],
)
def test_a_request_fixes_only_what_it_says(asked, offered, vram_mb, found):
    assert finds(asked, offered, vram_mb) == found


@pytest.mark.parametrize(
    ("name", "reported_mb", "boxed_mb"),
    [
        ("T4", 15360, 16384),
        ("RTX 3060", 12044, 12288),
        ("A10", 23028, 24576),
        ("L40S", 46068, 49152),
        ("H100", 81559, 81920),
        ("H100 NVL", 95830, 96256),
        ("RTX 4090", 49140, 49152),
        ("RTX 8090", 65000, 65536),
        ("RTX 8090", 23028, 23028),
        ("A10", 22000, 22000),
    ],
)
def test_what_a_driver_reports_counts_as_the_size_on_the_box(name, reported_mb, boxed_mb):
    assert boxed_vram_mb(parse_name(name), reported_mb) == boxed_mb
