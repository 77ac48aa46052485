"""A real chain on loopback, with the token of Token.sol on it."""

import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.support.daemons import wait_for

HERE = Path(__file__).parent


@cache
def compiled_token():
    order = {
        "language": "Solidity",
        "sources": {"Token.sol": {"content": (HERE / "Token.sol").read_text()}},
        "settings": {"viaIR": True, "outputSelection": {"*": {"*": ["abi", "evm.bytecode.object"]}}},
    }
    script = "process.stdout.write(require('solc').compile(process.argv[1]))"
    said = json.loads(subprocess.check_output(["node", "-e", script, json.dumps(order)], cwd=HERE))
    return said["contracts"]["Token.sol"]["Token"]


class Anvil:
    def __init__(self, url, folder):
        limit = sys.getrecursionlimit()
        from web3 import Web3

        sys.setrecursionlimit(limit)  # See `load_account`.
        self.url, self.folder, self.web3 = url, folder, Web3(Web3.HTTPProvider(url))
        self.web3.eth.default_account = self.web3.eth.accounts[0]
        built = compiled_token()
        made = self.web3.eth.contract(abi=built["abi"], bytecode=built["evm"]["bytecode"]["object"])
        self.token = self.web3.eth.contract(self.do(made.constructor())["contractAddress"], abi=built["abi"])

    def do(self, call, **how):
        return self.web3.eth.wait_for_transaction_receipt(call.transact(how))

    def rpc(self, method, *params):
        return self.web3.provider.make_request(method, list(params))["result"]

    def account(self, tokens=0, gas=0):
        """A new account, and the file with its key."""
        account = self.web3.eth.account.create()
        self.do(self.token.functions.mint(account.address, tokens))
        self.rpc("anvil_setBalance", account.address, hex(gas))
        (path := self.folder / f"{account.address}.key").write_text(account.key.to_0x_hex() + "\n")
        return account, path

    def tokens_of(self, account):
        return self.token.functions.balanceOf(account.address).call()


@pytest.fixture
def chain(tmp_path):
    program = next(HERE.glob("node_modules/@foundry-rs/anvil-*/bin/anvil"), None)
    if program is None:
        pytest.skip("it needs a local chain: npm install --prefix tests/chain --no-package-lock")
    log = tmp_path / "anvil.log"
    with (
        log.open("w") as out,
        subprocess.Popen([program, "--host", "127.0.0.1", "--port", "0"], stdout=out) as anvil,
    ):
        try:
            place = wait_for(lambda: re.search(r"Listening on (127.0.0.1:\d+)\n", log.read_text()))[1]
            yield Anvil(f"http://{place}", tmp_path)
        finally:
            anvil.kill()
