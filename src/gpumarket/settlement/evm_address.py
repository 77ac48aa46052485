"""EVM addresses as people type them."""

from gpumarket.lease.hub.payout import read_address
from gpumarket.records.errors import BadInput, quoted


def typed_address(text: str) -> str:
    """Mixed case is a checksum (EIP-55), and money sent to a mistyped address is gone."""
    digits = text.strip()[2:]
    address = read_address(text.strip())
    if digits not in (digits.lower(), digits.upper(), checksummed(address)[2:]):
        raise BadInput(f"{quoted(text)} fails its checksum, so a character is wrong. Copy it again.")
    return address


def checksummed(address: str) -> str:
    from Crypto.Hash import keccak

    digits = address[2:].lower()
    mask = keccak.new(data=digits.encode(), digest_bits=256).hexdigest()
    return "0x" + "".join(c.upper() if bit >= "8" else c for c, bit in zip(digits, mask, strict=False))
