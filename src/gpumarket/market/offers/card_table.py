"""The few facts about cards that no rule can derive from a name."""

# Memory in GB as sold, by vendor and chip. Drivers report up to 8% less, which matters most on datacentre
# cards. A chip stands for its Ti, SUPER and XT too. A card that is missing here still parses and matches.
SIZES_GB: dict[str, dict[str, tuple[int, ...]]] = {
    "nvidia": {
        "p4": (8,), "p40": (24,), "p100": (12, 16), "v100": (16, 32), "v100s": (32,),
        "t4": (16,), "t4g": (16,),
        "a2": (16,), "a10": (24,), "a10g": (24,), "a16": (16,), "a30": (24,), "a40": (48,),
        "a100": (40, 80), "a800": (40, 80),
        "l2": (24,), "l4": (24,), "l20": (48,), "l40": (48,), "l40s": (48,),
        "h20": (96, 141), "h100": (80, 94, 96), "h200": (141,), "h800": (80, 94), "gh200": (96, 144),
        "b200": (180, 192), "b300": (270, 288), "gb200": (186, 192), "gb300": (279, 288),
        "a2000": (6, 12), "a4000": (16,), "a4500": (20,), "a5000": (24,), "a5500": (24,), "a6000": (48,),
        "4000": (8,), "5000": (16,), "6000": (24,), "8000": (48,),
        "2000 ada": (16,), "4000 ada": (20,), "4500 ada": (24,), "5000 ada": (32,), "5880 ada": (48,),
        "6000 ada": (48,), "2000 pro": (16,), "4000 pro": (24,), "4500 pro": (32,), "5000 pro": (48, 72),
        "6000 pro": (96,), "gb10": (128,),
        "1060": (3, 6), "1070": (8,), "1080": (8, 11), "1650": (4,), "1660": (6,),
        "2060": (6, 8, 12), "2070": (8,), "2080": (8, 11),
        "3050": (6, 8), "3060": (8, 12), "3070": (8,), "3080": (10, 12), "3090": (24,),
        "4060": (8, 16), "4070": (12, 16), "4080": (16,), "4090": (24, 48),
        "5050": (8,), "5060": (8, 16), "5070": (12, 16), "5080": (16,), "5090": (32,),
    },
    "amd": {
        "mi50": (16, 32), "mi60": (32,), "mi100": (32,), "mi210": (64,), "mi250": (64, 128),
        "mi250x": (64, 128), "mi300a": (128,), "mi300x": (192,), "mi325x": (256,), "mi350x": (288,),
        "mi355x": (288,), "v620": (32,), "v710": (28,), "w6800": (32,), "w7800": (32, 48), "w7900": (48,),
        "6600": (8,), "6700": (10, 12), "6800": (16,), "6900": (16,), "7600": (8, 16), "7700": (12,),
        "7800": (16,), "7900": (16, 20, 24), "9060": (8, 16), "9070": (12, 16),
    },
    "intel": {
        "max1100": (48,), "max1550": (128,), "flex140": (12,), "flex170": (16,),
        "gaudi2": (96,), "gaudi3": (128,), "a770": (8, 16), "b580": (12,), "b60": (24,),
    },
}  # fmt: skip

# The driver and most lists name only the other forms of these, such as the H200 NVL.
USUAL_FORM = dict.fromkeys(("h20", "h200", "b200", "b300"), "sxm")

# Spellings that stand for other words.
ALIASES = {
    "a100d": "a100",  # The 80 GB card, in vGPU profiles
    "h100l": "h100 nvl",
    "h100xm": "h100 sxm",
    **{f"a{number} ada": f"{number} ada" for number in (2000, 4000, 4500, 5000, 6000)},  # A common slip
    "tis": "ti super",
    "dgx spark": "gb10",
    "dgx": "sxm",
    "hgx": "sxm",
    "hl 225": "gaudi2",
    "hl225": "gaudi2",
    "hl325l": "gaudi3",
    "advanced micro devices": "amd",
    "ati": "amd",
    "habana": "intel",
    "pci express": "pcie",
    "pci e": "pcie",
    "max q": "maxq",
    "lite hash rate": "lhr",
    "mobile": "laptop",
    "notebook": "laptop",
    "ws": "workstation",
    "wk": "workstation",
    "se": "server",
}

VENDOR_OF_WORD = {
    **dict.fromkeys(("nvidia", "geforce", "rtx", "gtx", "gt", "quadro", "tesla", "titan", "grid"), "nvidia"),
    **dict.fromkeys(("amd", "radeon", "rx", "instinct", "firepro", "vega"), "amd"),
    **dict.fromkeys(("intel", "arc", "gaudi", "flex"), "intel"),
}
VENDOR_OF_SUFFIX = {
    "ti": "nvidia",
    "super": "nvidia",
    "ada": "nvidia",
    "xt": "amd",
    "xtx": "amd",
    "gre": "amd",
}
