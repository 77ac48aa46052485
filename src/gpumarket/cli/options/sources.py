"""The files and URLs of `--from`."""

import time

from gpumarket.cli.display.output import advise
from gpumarket.cli.options.common import read_json_file
from gpumarket.market.offers.catalog import Catalog
from gpumarket.market.offers.descriptor import MAX_FILE_BYTES, MAX_FILE_VALUES
from gpumarket.records.errors import BadInput, CannotDo, quoted, within
from gpumarket.records.jsontext import decode_text, load_json

_FETCH_WITHIN_S = 30
_MOST_WARNINGS = 10


def read_catalogs(sources: list[str]) -> list[Catalog]:
    catalogs = []
    for source in dict.fromkeys(sources):
        with within(source):
            is_url = source.lower().startswith(("http://", "https://"))
            catalog = Catalog.read(
                source,
                _fetch(source)
                if is_url
                else read_json_file(source, MAX_FILE_BYTES, forgiving=True, max_values=MAX_FILE_VALUES),
            )
        for warning in catalog.warnings[:_MOST_WARNINGS]:
            advise(f"warning: {warning}")
        if len(catalog.warnings) > _MOST_WARNINGS:
            advise(f"warning: {source}: {len(catalog.warnings) - _MOST_WARNINGS} more like these.")
        catalogs.append(catalog)
    return catalogs


def _fetch(source: str) -> object:
    """A bare host stands for its well-known addresses."""
    import httpx

    deadline = time.monotonic() + _FETCH_WITHIN_S
    try:
        url = httpx.URL(source)
        names = ("opengpu", "openserver") if url.path == "/" else ()
        # Uncompressed, so that the limit on size holds before anything is unpacked.
        with httpx.Client(timeout=10, headers={"accept-encoding": "identity"}) as client:
            tries = [url.copy_with(path=f"/.well-known/{name}.json") for name in names] or [url]
            for _ in range(8):
                with client.stream("GET", tries.pop(0)) as response:
                    if response.next_request:
                        tries.insert(0, response.next_request.url)
                    elif response.status_code == 200:
                        _require_bounded(response.headers.get("content-encoding", ""))
                        data = bytearray()
                        for chunk in response.iter_bytes():
                            data += chunk
                            if len(data) > MAX_FILE_BYTES:
                                raise BadInput(f"it is larger than {MAX_FILE_BYTES // 2**20} MiB.")
                            if time.monotonic() > deadline:
                                raise httpx.ReadTimeout(f"it took over {_FETCH_WITHIN_S} s")
                        return load_json(decode_text(bytes(data)), forgiving=True, max_values=MAX_FILE_VALUES)
                    elif not tries:
                        raise httpx.HTTPError(f"the server answered {response.status_code}")
            raise httpx.HTTPError("it redirects too often")
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError, OverflowError) as error:
        raise BadInput(f"it is not a URL that can be fetched: {error}") from None
    except httpx.HTTPError as error:
        raise CannotDo(
            "unreachable", f"{source} could not be fetched: {str(error) or 'it did not answer'}."
        ) from None


def _require_bounded(encoding: str) -> None:
    """Some servers compress all the same. One layer of these grows a chunk by at most a thousand times."""
    if encoding.strip().lower() not in ("", "identity", "gzip", "deflate"):
        raise BadInput(f"it is compressed as {quoted(encoding)}, and only gzip or deflate is read.")
