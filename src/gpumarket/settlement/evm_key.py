"""The key of an EVM account, in a file. Everything that needs the `usdc` extra begins by loading one."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.jsontext import decode_text

if TYPE_CHECKING:
    from eth_account.signers.local import LocalAccount


def load_account(path: Path) -> "LocalAccount":
    """No complaint ever quotes the file."""
    limit = sys.getrecursionlimit()
    try:
        import py_ecc  # noqa: F401
        import x402  # noqa: F401
        from eth_account import Account
    except ImportError:
        raise CannotDo("no_extra", "USDC needs an extra. Install it: pip install 'gpumarket[usdc]'") from None
    finally:
        # py_ecc raises it past what the stack can take, and then deeply nested JSON kills the process.
        sys.setrecursionlimit(limit)
    try:
        with path.open("rb") as file:
            digits = decode_text(file.read(1024)).strip().lower().removeprefix("0x")
        if re.fullmatch("[0-9a-f]{64}", digits) and int(digits, 16):
            account: LocalAccount = Account.from_key(digits)
            return account
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {(error.strerror or '').lower()}.") from None
    except ValueError:
        pass
    raise BadInput(f'{path} must hold one private key and nothing else: 64 hex digits, with or without "0x".')
