"""A file of people's names: one on each line, or a spreadsheet's export with a column of them."""

import csv
import io

from gpumarket.cli.display.output import advise, counted
from gpumarket.cli.options.common import read_file
from gpumarket.market.names import read_member_name
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.jsontext import decode_text
from gpumarket.schema.members import MAX_NAMES

_MAX_BYTES = 2**20
_DELIMITERS = ",;\t|"
_HEADINGS = ("name", "names", "full name", "username", "user name", "display name", "nickname")
_HEADING_WITHIN = 10  # Rows, for a title above it.

_Rows = list[tuple[int, list[str]]]  # With the numbers of their lines.


def read_name_list(file: str) -> list[str]:
    """`-` is standard input. Empty lines and those that start with # are skipped, and a name counts once."""
    with within(file):
        if (data := read_file(file, _MAX_BYTES)).startswith(b"PK\x03\x04"):  # A spreadsheet's own format.
            raise BadInput("it is not a list of names. Save one as text or CSV, of up to 1 MiB.")
        names: dict[str, str] = {}
        for line, cell in _cells(decode_text(data)):
            with within(f"line {line}"):
                if "\n" in cell:
                    raise BadInput("a name runs over several lines. Is a quotation mark missing?")
                name = read_member_name(cell.removeprefix("@"))  # As chat programs write it.
            if name.casefold() in names:
                advise(f"{file}, line {line}: {quoted(name)} is there twice, and gets one invite.")
            names.setdefault(name.casefold(), name)
        if not 0 < len(names) <= MAX_NAMES:
            raise BadInput(f"it has {counted(len(names), 'name')}, and may have 1 to {MAX_NAMES}.")
        return [*names.values()]


def _cells(text: str) -> list[tuple[int, str]]:
    tables = [_rows(text, delimiter) for delimiter in _DELIMITERS]
    for rows in tables:
        for at, (line, cells) in enumerate(rows[:_HEADING_WITHIN]):
            headings = [cell.casefold().replace("_", " ") for cell in cells]
            if heading := next((each for each in _HEADINGS if each in headings), None):
                if at:
                    advise(f"The names are taken from below the heading on line {line}.")
                return _column(rows[at + 1 :], headings.index(heading), cells)
    for rows in tables:
        for line, cells in rows:
            if len([*filter(None, cells)]) > 1:
                raise BadInput(
                    f'line {line} has several columns. Put one name on each line, or the heading "name" above theirs.'
                )
    cells_by_line = ((line, "".join(cells).strip(_DELIMITERS + " ")) for line, cells in tables[0])
    return [(line, cell) for line, cell in cells_by_line if cell]


def _column(rows: _Rows, column: int, headings: list[str]) -> list[tuple[int, str]]:
    for line, cells in rows:
        if any(cells[len(headings) :]):
            raise BadInput(f"line {line} has more columns than the heading.")
        if not any(cells[column : column + 1]):
            advise(f"Line {line} has no name, and is skipped.")
    return [
        (line, cells[column]) for line, cells in rows if any(cells[column : column + 1]) and cells != headings
    ]


def _rows(text: str, delimiter: str) -> _Rows:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise BadInput(f"line {reader.line_num} is not a name or a row of CSV: {error}.") from None
    # A heading of "#" alone is that of a column of row numbers.
    return [(line, cells) for line, cells in rows if any(cells) and (cells[0] == "#" or cells[0][:1] != "#")]
