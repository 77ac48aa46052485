"""GPU names, parsed by rule so that next year's card works too.

A name comes down to a chip (`4090`, `h100`, `mi300x`), the suffixes that make it another card (Ti, Laptop),
and details that a request may or may not fix: vendor, form and memory.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from gpumarket.market.offers.card_table import ALIASES, SIZES_GB, USUAL_FORM, VENDOR_OF_SUFFIX, VENDOR_OF_WORD
from gpumarket.market.offers.slices import MIG_PROFILE, VGPU_PROFILE

_SUFFIXES = ("ti", "super", "xtx", "xt", "gre", "laptop", "ada", "pro", "d", "v2", "embedded")
_FORMS = ("sxm", "pcie", "nvl", "oam", "sff", "maxq", "server", "workstation")
_SERIES = ("titan", "vega", "gaudi", "flex", "max")  # These are part of the chip: Vega 64, Gaudi 2.
_FILLER = frozenset(
    "gpu graphics card corporation inc generation gen edition tensor core data center datacenter accelerator "
    "with design founders fe oc lhr mig mega q ai blackwell hopper ampere lovelace turing volta".split()
)
_VENDOR_OF_CHIP = {chip: vendor for vendor, chips in SIZES_GB.items() for chip in chips}

_ALIAS = re.compile(r"\b(" + "|".join(ALIASES) + r")\b")
# Marks, MIG and vGPU profiles, counts, memory technology and bus generations say nothing of the model.
_NOISE = re.compile(
    f"{MIG_PROFILE}|{VGPU_PROFILE}"
    r"|\((?:r|tm|rev \w+)\)|\b[1-9]\d? ?[x\xd7]|\bx\d{1,2}\b"
    r"|\bg?ddr\d\w?\b|(?<=pcie) ?(?:gen ?)?[345](?:\.0)?\b|(?<=\d)x[1-9]\d?\b"
    # Nor do the machine types of Azure, AWS and Google. After a D, though, V2 is another card.
    r"|\b(?:standard )?n[cdv]\d+[a-z]*\b|(?<![\d -]d[ -])\bv\d\b"
    r"|\b[a-z]\d[a-z]*\.\d*xlarge\b|\b[a-z]\d-[a-z]+gpu-\d+g\b"
)
_MEMORY = re.compile(
    r"(?<![a-z0-9])(\d{1,3}) ?(?:gib|gb|g)\b|(?:(?<=[ah]\d00)|(?<=x\d{4})|(?<=ti))([1-9]\d?)gb\b"
)
_PREFIX = re.compile(r"(nvidia|amd|intel|geforce|quadro|tesla|radeon|instinct|rtx|gtx|rx|arc|pro)(?=\w)(.*)")
_TAIL = "|".join((*_SUFFIXES, *_FORMS))
_MODEL = re.compile(rf"([a-z]{{0,2}}\d{{1,5}})([a-z]??)((?:{_TAIL}|s)*)\d?")


@dataclass(frozen=True, slots=True)
class CardName:
    chip: str | None
    suffixes: frozenset[str]
    vendor: str | None
    form: str | None
    memory_gb: int | None
    words: frozenset[str]  # Whatever else the name says.

    def accepts(self, offered: "CardName", offered_vram_mb: int | None) -> bool:
        """Whether an offered card is what this requested name asks for. A request fixes only what it says."""
        if self.chip is None:
            # With no chip, words such as Radeon or Laptop are all that the request says.
            agrees = self.suffixes <= offered.suffixes and self.words <= offered.words
            agrees = agrees and self.vendor in (None, offered.vendor)
        else:
            agrees = (self.chip, self.suffixes) == (offered.chip, offered.suffixes)
            agrees = agrees and self.words - VENDOR_OF_WORD.keys() <= offered.words
            agrees = agrees and (None in (self.vendor, offered.vendor) or self.vendor == offered.vendor)
        memory_gb = self.memory_gb
        has_memory = (
            memory_gb is None or memory_gb == offered.memory_gb or memory_gb * 1024 == offered_vram_mb
        )
        return (
            agrees and has_memory and self.form in (None, offered.form or USUAL_FORM.get(offered.chip or ""))
        )

    @property
    def sizes_gb(self) -> tuple[int, ...]:
        """The size in the name, or else those that this card is known to come in."""
        table = SIZES_GB.get(self.vendor or "nvidia", {})
        key = " ".join([self.chip or "", *self.suffixes.intersection(("ada", "pro", "laptop"))])
        return (self.memory_gb,) if self.memory_gb else table.get(key, ())

    @property
    def title(self) -> str:
        """One spelling for all the ways of writing this card, without its memory."""
        if self.chip is None:
            return " ".join(sorted(self.words) or [self.vendor or "unnamed"]).upper()
        chip = re.sub(f"^({'|'.join(_SERIES)})", r"\1 ", self.chip)
        series = ""
        if self.chip.isdigit() and self.vendor == "amd":
            series = "rx"
        elif self.chip.isdigit():
            series = "rtx" if int(self.chip) >= 2000 else "gtx"
        suffixes = [suffix for suffix in _SUFFIXES if suffix in self.suffixes - {"pro"}]
        parts = [series, "pro" if "pro" in self.suffixes else "", chip, *suffixes, self.form or ""]
        cased = {
            "ti": "Ti",
            "ada": "Ada",
            "laptop": "Laptop",
            "pcie": "PCIe",
            "maxq": "Max-Q",
            "embedded": "Embedded",
        }
        return " ".join(cased.get(part, part.upper()) for part in parts if part)


@lru_cache(maxsize=4096)
def parse_name(name: str) -> CardName:
    text = unicodedata.normalize("NFKC", re.sub("[®™]", " ", name)).lower().replace("_", " ")
    # lspci: "VGA controller [0300]: AD102 [GeForce RTX 4090] [10de:2684]". Of "XT/7900 XTX" the lesser is taken.
    if listed := re.search(r"\[(?![01]\d{3}]|\w{4}:\w{4}])([^]/]*\d[^]/]*)[]/]", text):
        text = listed[1]
    text = " ".join(re.findall(r"[^\W_]+", _NOISE.sub(" ", text)))
    text = _ALIAS.sub(lambda found: ALIASES[found[1]], text)
    memory = _MEMORY.search(text)
    words = _unglued(_MEMORY.sub(" ", text).split())
    chip, rest = _take_chip(words)
    vendor = next((VENDOR_OF_WORD[word] for word in words if word in VENDOR_OF_WORD), None)
    rest = _spelt_out(chip or "", rest)
    memory_gb = int(memory[1] or memory[2]) if memory else _take_bare_size(chip or "", rest)
    if (chip, memory_gb) == ("gh200", 480):  # That is its processor's memory.
        memory_gb = None
    suffixes = frozenset(rest).intersection(_SUFFIXES) or _generation_with(chip or "", memory_gb, rest)
    vendor = vendor or next((VENDOR_OF_SUFFIX[word] for word in rest if word in VENDOR_OF_SUFFIX), None)
    return CardName(
        chip=chip,
        suffixes=suffixes,
        vendor=vendor or _VENDOR_OF_CHIP.get(chip or ""),
        form=next((form for form in _FORMS if form in rest), None),
        memory_gb=memory_gb,
        words=frozenset(rest).difference(_SUFFIXES, _FORMS, _FILLER, SIZES_GB),
    )


def _sizes_gb(chip: str) -> tuple[int, ...]:
    return SIZES_GB[_VENDOR_OF_CHIP[chip]][chip] if chip in _VENDOR_OF_CHIP else ()


def _take_bare_size(chip: str, words: list[str]) -> int | None:
    """A number with no unit is the memory only if the card comes in that size, as in `A100-80`."""
    for size_gb in _sizes_gb(chip):
        if str(size_gb) in words:
            words.remove(str(size_gb))
            return size_gb
    return None


def _generation_with(chip: str, memory_gb: int | None, words: list[str]) -> frozenset[str]:
    """Three cards are an RTX 6000. One that leaves out Ada or PRO may still be known by its memory."""
    later = [suffix for suffix in ("ada", "pro") if memory_gb in _sizes_gb(f"{chip} {suffix}")]
    is_later = len(later) == 1 and memory_gb not in _sizes_gb(chip) and "quadro" not in words
    return frozenset(later if is_later else ())


def _unglued(words: list[str]) -> list[str]:
    """Splits `rtx4070tisuper` and `h100sxm5` into the words that others write apart."""
    apart = []
    for word in words:
        while (found := _PREFIX.fullmatch(word)) and (
            re.search(r"\d", found[2]) or found[2] in VENDOR_OF_WORD
        ):
            apart.append(found[1])
            word = found[2]
        if found := re.fullmatch(rf"({'|'.join(_SERIES)})(\d+|v|xp?|rtx)", word):
            apart += found.groups()
        elif found := re.fullmatch(r"(sxm|nvl|pcie|hbm)\d+e?", word):
            apart.append("hbm3" if word == "hbm3" else found[1])
        elif found := _MODEL.fullmatch(word):
            number, letter, tail = found.groups()
            tails = re.findall(f"{_TAIL}|s", tail)
            if number.isdigit():
                apart += filter(None, (number, letter, *tails))
            elif not letter and tails[:1] in (["s"], ["d"]):  # L40S is a chip of its own.
                apart += [number + tails[0], *tails[1:]]
            else:
                apart += [number + letter, *tails]
        else:
            apart.append(word)
    return apart


def _take_chip(words: list[str]) -> tuple[str | None, list[str]]:
    if "titan" in words and "rtx" in words:
        return "titanrtx", [word for word in words if word != "titan"]
    for at, word in enumerate(words):
        after = words[at + 1] if at + 1 < len(words) else ""
        two_words = (
            (word in _SERIES and re.fullmatch(r"\d+|v|xp?", after))
            or (word in ("mi", "a", "h", "l", "b", "w") and after.isdigit())  # "MI 300X", "A 100"
            or (word + after in _VENDOR_OF_CHIP and after.isalpha())  # "L40 S"
        )
        if two_words:
            return _take_chip_at(words, at, 2)
        if word == "vii" or re.fullmatch(r"\d{3,5}|[a-z]{1,2}\d{1,5}[a-z]?", word):
            return _take_chip_at(words, at, 1)
    return None, words


def _take_chip_at(words: list[str], at: int, length: int) -> tuple[str, list[str]]:
    if "".join(words[at : at + length + 1]) in _VENDOR_OF_CHIP:
        length += 1
    return "".join(words[at : at + length]), words[:at] + words[at + length :]


def _spelt_out(chip: str, words: list[str]) -> list[str]:
    """Replaces words whose meaning depends on the card."""
    is_sxm = chip in ("h100", "h800") and not set(words).intersection(_FORMS)
    meaning = {"hbm": "", "hbm3": "sxm" if is_sxm else ""}
    if f"{chip} pro" in _VENDOR_OF_CHIP and "blackwell" in words:
        words = [*words, "pro"]
    if not chip.isdigit() and chip:
        meaning |= {"pro": "", "ada": ""}  # There is only one W7900 and one L40S.
    elif "pro" in words:
        meaning |= {"s": "server"}
    elif chip:
        meaning |= {"s": "super", "m": "laptop", "maxq": "laptop"}
    return [said for word in words if (said := meaning.get(word, word))]


def boxed_vram_mb(card: CardName, reported_mb: int) -> int:
    """The size on the box, given a figure that a driver may have reported."""
    for size_gb in sorted(card.sizes_gb):
        if size_gb * 1024 * 92 <= reported_mb * 100 <= size_gb * 1024 * 100:
            return size_gb * 1024
    whole_mb = -(-reported_mb // 1024) * 1024
    return whole_mb if reported_mb * 100 >= whole_mb * 99 else reported_mb
