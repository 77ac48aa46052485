"""The chain port on a real chain, behind a server that is as awkward as public providers are."""

import json
import secrets
import time
from types import SimpleNamespace

import httpx
import pytest

from gpumarket.ports.chain import Proof, Undecided
from gpumarket.records.errors import CannotDo
from tests.support.web import web_server


@pytest.fixture
def provider(chain):
    """It allows five blocks of logs at a time. The test may have it prune them, or say 429."""
    state = SimpleNamespace(is_pruned=False, refusals=0, status=200)

    def respond(request):
        call = json.loads(request.body)
        reply = {"jsonrpc": "2.0", "id": call["id"]}
        if state.refusals:
            state.refusals -= 1
            return 429, {"retry-after": 1}, b"slow down"
        if call["method"] == "eth_getLogs":
            first, last = (int(call["params"][0][key], 16) for key in ("fromBlock", "toBlock"))
            if last - first >= 5:
                error = {"code": -32600, "message": "limited to a 5 range"}
                return state.status, {}, json.dumps({**reply, "error": error}).encode()
        if state.is_pruned and call["method"] in ("eth_getLogs", "eth_getTransactionReceipt"):
            return 200, {}, json.dumps({**reply, "result": [] if "Logs" in call["method"] else None}).encode()
        return 200, {}, http.post(chain.url, json=call).content

    with httpx.Client(trust_env=False, verify=False) as http, web_server(respond) as (state.url, _):
        yield state


@pytest.fixture
def port_of(chain, provider):
    from gpumarket.hub.evm import Erc20, EvmChain

    token = Erc20("eip155:31337", chain.token.address.lower(), "Test Dollar", "2")
    return lambda account, confirmations=1: EvmChain(provider.url, token, account, confirmations)


@pytest.fixture
def vault(chain):
    return chain.account(tokens=10, gas=10**19)[0]


def transfer_from(port, to):
    return port.authorise(to.address, 1, "0x" + secrets.token_hex(32), int(time.time()) + 600)


@pytest.mark.parametrize("status", [200, 400])
async def test_a_deposit_is_found_through_five_blocks_at_a_time_and_a_429(
    chain, provider, port_of, vault, status
):
    deposit = transfer_from(port_of(chain.account(tokens=1)[0]), vault)
    chain.rpc("anvil_mine", 40)
    sent = await port_of(vault).send(deposit)
    chain.rpc("anvil_mine", 40)
    provider.refusals, provider.status, restarted = 1, status, port_of(vault)
    assert (await restarted.outcome(deposit, 0, await restarted.confirmed())).transaction == sent


async def test_on_a_pruned_node_a_payout_is_decided_by_its_nonce_and_a_deposit_stays_open(
    chain, provider, port_of, vault
):
    payer, port = chain.account(tokens=1)[0], port_of(vault)
    payout, deposit = transfer_from(port, payer), transfer_from(port_of(payer), vault)
    sent = [await port.send(each) for each in (payout, deposit)]
    chain.rpc("evm_increaseTime", 7200)
    chain.rpc("evm_mine")
    provider.is_pruned, at = True, await port.confirmed()
    assert await port.outcome(payout, 0, at, sent[0]) == Proof(at.number, "")
    with pytest.raises(Undecided, match="pruned"):
        await port.outcome(deposit, 0, at, sent[1])
    provider.is_pruned = False
    assert (await port_of(vault).outcome(deposit, 0, at, sent[1])).transaction == sent[1]


async def test_a_deposit_that_its_payer_cancels_is_void(chain, port_of, vault):
    payer, port = chain.account(tokens=1, gas=10**18)[0], port_of(vault)
    deposit = transfer_from(port_of(payer), vault)
    chain.rpc("anvil_impersonateAccount", payer.address)
    chain.do(chain.token.functions.cancelAuthorization(deposit.nonce), **{"from": payer.address})
    assert await port.outcome(deposit, 0, await port.confirmed()) is False


async def test_a_deposit_that_is_cancelled_long_after_it_expired_is_void(chain, port_of, vault):
    payer, port = chain.account(tokens=1, gas=10**18)[0], port_of(vault)
    since = await port.confirmed()
    deposit = transfer_from(port_of(payer), vault)._replace(valid_before_s=since.at_s)
    chain.rpc("anvil_mine", 12)
    chain.rpc("anvil_impersonateAccount", payer.address)
    chain.do(chain.token.functions.cancelAuthorization(deposit.nonce), **{"from": payer.address})
    assert await port.outcome(deposit, since.number, await port.confirmed()) is False


async def test_a_stuck_transaction_is_replaced_also_after_a_restart(chain, port_of, vault, monkeypatch):
    monkeypatch.setattr("gpumarket.hub.evm_signer.RECEIPT_WITHIN_S", 0.01)
    payee, port = chain.account()[0], port_of(vault)
    payout = transfer_from(port, payee)
    chain.rpc("evm_setAutomine", False)
    stuck = await port.send(payout)
    with pytest.raises(CannotDo, match="has not been mined"):
        await port.send(payout)
    monkeypatch.setattr("gpumarket.hub.evm_signer.REPLACE_AFTER_S", 0)
    dearer, restarted = await port.send(payout), port_of(vault)
    for _ in range(2):
        with pytest.raises(CannotDo, match="a transfer failed"):
            await restarted.send(payout)
    last = await restarted.send(payout)
    chain.rpc("evm_mine")
    assert len({stuck, dearer, last}) == 3 and chain.tokens_of(payee) == 1
    assert (await restarted.outcome(payout, 0, await restarted.confirmed(), stuck)).transaction == last


async def test_a_transfer_waits_for_hundreds_of_confirmations(chain, port_of, vault):
    chain.rpc("anvil_mine", 300)
    port = port_of(vault, confirmations=256)
    payout = transfer_from(port, chain.account()[0])
    sent = await port.send(payout)
    chain.rpc("anvil_mine", 254)
    assert await port.outcome(payout, 0, await port.confirmed(), sent) is True
    chain.rpc("evm_mine")
    assert (await port.outcome(payout, 0, await port.confirmed(), sent)).transaction == sent
