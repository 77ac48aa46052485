"""The few facts about cards that no rule can derive from a name."""

# Memory in GB as sold, by vendor and chip. Drivers report up to 8% less, which matters most on datacentre
# cards. A card that is missing here still parses and matches.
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
        "2000": (16,), "4000": (8, 20, 24), "4500": (24, 32), "5000": (16, 32, 48, 72),
        "5880": (48,), "6000": (24, 48, 96), "8000": (48,),
        "3090": (24,), "4090": (24, 48), "5090": (32,),
    },
    "amd": {
        "mi50": (16, 32), "mi60": (32,), "mi100": (32,), "mi210": (64,), "mi250": (64, 128),
        "mi250x": (64, 128), "mi300a": (128,), "mi300x": (192,), "mi325x": (256,), "mi350x": (288,),
        "mi355x": (288,), "v620": (32,), "v710": (28,), "w6800": (32,), "w7800": (32, 48), "w7900": (48,),
    },
    "intel": {
        "max1100": (48,), "max1550": (128,), "flex140": (12,), "flex170": (16,),
        "gaudi2": (96,), "gaudi3": (128,), "a770": (8, 16), "b580": (12,), "b60": (24,),
    },
}  # fmt: skip

# Spellings that stand for other words.
ALIASES = {
    "a100d": "a100",  # The 80 GB card, in vGPU profiles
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
