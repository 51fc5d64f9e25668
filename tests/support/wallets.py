"""What the holder of a key does with its USDC on a local chain, behind Tollway's back."""

from decimal import Decimal

from solders.keypair import Keypair as SolanaKey
from solders.pubkey import Pubkey
from stellar_sdk import Keypair, Payment

from tests.support.world import SOLANA, STELLAR, until
from tollway.chains.solana import tokens
from tollway.chains.solana.node import Node
from tollway.chains.solana.transactions import TransactionPlan, sign_all
from tollway.devnet.evm import calls
from tollway.devnet.solana.faucet import FAUCET
from tollway.devnet.stellar.client import Client


async def send_usdc(chain, key, recipient, amount):
    """Gives the hash of a plain transfer, once it is in a block."""
    network = chain.network
    if network.id == STELLAR:
        client = Client(STELLAR, chain.rpc)
        payment = Payment(recipient, client.usdc, Decimal(amount).scaleb(-network.decimals))
        return (await client.send([payment], Keypair.from_secret(key))).hash
    if network.id == SOLANA:
        owner = SolanaKey.from_base58_string(key)
        mint, recipient = map(Pubkey.from_string, (network.usdc, recipient))
        opening = tokens.open_account(mint, FAUCET.pubkey(), recipient)
        transfer = tokens.transfer(mint, owner.pubkey(), recipient, amount)
        return await solana_send(chain, owner, opening, transfer)
    return await evm_call(chain, key, network.usdc, "transfer(address,uint256)", recipient, amount)


async def solana_send(chain, owner, *instructions):
    node, plan = (
        Node(chain.rpc),
        TransactionPlan(signers=[FAUCET, owner], instructions=instructions),
    )
    [signed] = await sign_all([plan.compile(*await node.blockhash(), 0)])

    async def is_final():
        await node.send([signed.raw])
        status = (await node.statuses([signed.tx_hash], search_history=True))[0][signed.tx_hash]
        assert not (status and status.err), status
        return status and status.final

    await until(is_final, "a transfer on Solana")
    return signed.tx_hash


async def evm_call(chain, key, contract, signature, *arguments):
    """An account that has no gas is given some."""
    rpc, account = chain.rpc, calls.web3().eth.account.from_key(key)
    if not int(await rpc.call("eth_getBalance", [account.address, "latest"]), 16):
        await rpc.call("anvil_setBalance", [account.address, hex(10**18)])
    fields = {
        "chainId": chain.network.chain_id,
        "nonce": int(await rpc.call("eth_getTransactionCount", [account.address, "latest"]), 16),
        "gas": calls.GAS,
        # Enough to displace whatever waits under that nonce.
        "gasPrice": 10 * int(await rpc.call("eth_gasPrice"), 16),
    }
    signed = account.sign_transaction(fields | calls.call(contract, signature, *arguments))
    tx_hash = await rpc.call("eth_sendRawTransaction", [signed.raw_transaction.to_0x_hex()])
    receipt = await until(lambda: rpc.call("eth_getTransactionReceipt", [tx_hash]), "a receipt")
    assert receipt["status"] == "0x1"
    return tx_hash
