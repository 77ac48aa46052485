"""The command that checks a signed record, with no node."""

from typing import Annotated

import typer

from gpumarket.cli.display.output import print_json, print_pairs
from gpumarket.cli.options.common import AsJson, read_json_file
from gpumarket.records.errors import BadInput, CannotDo, within

_MAX_FILE_BYTES = 2**20


def verify(
    file: Annotated[
        str, typer.Argument(help="A record in JSON, or - for standard input.", show_default=False)
    ],
    as_json: AsJson = False,
) -> None:
    """Check a signed record of any OpenSwarm type, offline.

    Example: gpumarket verify voucher.json
    """
    from gpumarket.records.record import Record

    with within(file):
        value = read_json_file(file, _MAX_FILE_BYTES)
    try:
        record = Record.read(value)
        signers = record.signers()
    except BadInput as error:
        raise CannotDo("invalid_record", f"{file} is not a valid record: {error}") from None
    if as_json:
        print_json({"id": record.id, "type": record.type, "signers": signers})
    else:
        print_pairs([("valid", record.type), ("id", record.id), *(("signed by", key) for key in signers)])
