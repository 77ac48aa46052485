"""An invite's link as a QR code, in the terminal or in a file."""

import io
import shutil
import sys
from pathlib import Path

from gpumarket.cli.display.output import advise
from gpumarket.client.home import typed_path, write_private
from gpumarket.records.errors import BadInput, quoted

_KINDS = (".png", ".svg")
_BORDER = 2  # In a terminal, where the usual 4 would not fit into 80 columns.


def print_qr_code(link: str) -> None:
    """To standard error. Always white on black, since the blocks are the code's light parts."""
    import segno

    code, drawn = segno.make(link, micro=False), io.StringIO()
    code.terminal(drawn, border=_BORDER, compact=True)
    layout = "\x1b[97;40m{}\x1b[0m" if sys.stderr.isatty() else "{}"
    print("\n".join(map(layout.format, drawn.getvalue().splitlines())), file=sys.stderr)
    if (width := int(code.symbol_size(border=_BORDER)[0])) > shutil.get_terminal_size().columns:
        advise(f"The QR code needs a terminal of {width} columns. --qr-file writes an image.")


def image_path(text: str) -> Path:
    if (path := typed_path(text)).suffix.lower() not in _KINDS:
        raise BadInput(f"{quoted(text)} must end in {' or '.join(_KINDS)}.")
    if not path.parent.is_dir():
        raise BadInput(f"there is no folder {path.parent}.")
    return path


def save_qr_code(link: str, path: Path) -> None:
    """Only its owner can read the file, since it lets whoever has it in."""
    import segno

    image = io.BytesIO()
    segno.make(link, micro=False).save(image, kind=path.suffix[1:].lower(), scale=8, light="white")
    write_private(path, image.getvalue())
