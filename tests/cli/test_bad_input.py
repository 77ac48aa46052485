import gzip

import pytest

from gpumarket.records.jsontext import dump_json
from sim.market import offer
from tests.support.records import SELLER, ask
from tests.support.web import web_server


def priced(**changes):
    return {**offer(), "id": "rig-1", "price": {**offer()["price"], **changes}}


def ranged(**changes):
    return {**offer(range={"min": 1, "max": 2, "price": {"amount": 1}, **changes}), "id": "rig-1"}


@pytest.mark.parametrize(
    ("file", "told"),
    [
        (priced(currency="EUR"), 'offer "rig-1": price.currency is "EUR", but leases settle in USD.'),
        (priced(interval="once"), 'price.interval is "once"'),
        (priced(setup=5), "price.setup is a fee"),
        (priced(amount=-1), "price.amount is -1"),
        (priced(amount=None), "price.amount is missing"),
        (ranged(max=0), "gpu.range.max is 0"),
        (ranged(step=0), "gpu.range.step is 0"),
        (ranged(max=10**9), "gpu.range.max"),
        (ranged(price=None), "gpu.range.price.amount is missing"),
        (ranged(price={"amount": 1, "currency": "EUR"}), "gpu.range.price.currency"),
        (offer(vram_mb=24), "For 24 GB write 24576"),
        ([offer(), offer()], "another offer has the id"),
        ([offer(), 7], "offer 2: it is 7"),
        ({**offer(), "notes": "x" * 9000}, "Shorten it"),
        ({"name": "\x1b[2J"}, 'offer "\ufffd[2J": it has no card'),
        ([], "holds no offer"),
        (b'{\n"name": }', "line 2"),
        (b" " * (2**21 + 1), "larger than 2 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_offer_names_the_file_the_offer_and_the_field(cli, file, told):
    done = cli("sell", "--offer", "file.json", file=file)
    assert done.code == 2 and done.err.startswith("gpumarket: file.json: ") and told in done.err


@pytest.mark.parametrize(
    ("args", "told"),
    [
        ("search --count 0", "count is 0"),
        ("search --vram 80", "--vram"),
        ("search --interconnect usb", "nvlink"),
        ("search --gpu ???", "names no card"),
        ("rent --max-price nan", "--max-price"),
        ("rent --for 2", "--for"),
        ("rent --budget 0", "above 0"),
        ("rent --max-prize 1", "max-price"),
        ("sell --offer absent.json", "no such file"),
        ("sell --offer file.json --credit-window 10s", "twice the voucher interval"),
    ],
)
def test_a_bad_option_is_exit_2_even_with_no_node(cli, args, told):
    done = cli(*args.split(), file=offer())
    assert done.code == 2 and told in done.err


@pytest.mark.parametrize(
    "command", ["status", "prices", "search", "rent", "leases", "ledger", "unsell", "release 1"]
)
def test_with_no_node_a_command_says_how_to_start_one(cli, command):
    done = cli(*command.split(), "--json")
    assert (done.code, done.out) == (1, "") and "`gpumarket up`" in done.err


def test_verify_tells_a_valid_record_from_an_invalid_one_and_from_no_json(cli):
    record = ask().record
    verdict = cli("verify", "file.json", "--json", file=record.to_json()).json
    assert verdict == {"id": record.id, "type": "gpumarket.ask", "signers": [SELLER.key]}
    assert cli("verify", "file.json", file={**record.to_json(), "seq": 9}).code == 1
    assert cli("verify", "file.json", file=b"\x00\x01junk").code == 2


def test_a_secret_in_the_place_of_its_name_is_not_printed(cli):
    done = cli("run", "--image", "python", "--secret", "sk-not-for-logs")
    assert done.code == 2 and "NAME=VALUE" in done.err and "sk-not" not in done.err


def test_a_files_name_may_begin_with_the_home_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cli("verify", "~/file.json", file=ask().record.to_json()).code == 0


@pytest.mark.parametrize(
    "args", ["verify ~draft", "run --project ~draft", "--home ~draft status", "run --image x --in ~draft"]
)
def test_a_tilde_that_names_no_user_is_part_of_the_name(cli, args):
    done = cli(*args.split())
    assert done.code in (1, 2) and ("~draft" in done.err or "`gpumarket up`" in done.err)


@pytest.mark.parametrize(("layers", "code"), [(1, 0), (2, 2)])
def test_a_descriptor_is_unpacked_once_at_most(cli, layers, code):
    """Each further layer would let a small answer take a thousand times as much memory."""
    content = dump_json({"offers": [offer()]}).encode()
    for _ in range(layers):
        content = gzip.compress(content)
    with web_server(lambda _: (200, {"content-encoding": ", ".join(["gzip"] * layers)}, content)) as (url, _):
        done = cli("search", "--from", f"{url}/offers.json")
    assert done.code == code and ("4090" in done.out if code == 0 else "gzip, gzip" in done.err)
