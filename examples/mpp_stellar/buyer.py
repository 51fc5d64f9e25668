"""Pays an MPP charge on Stellar's testnet, or a local copy of it. The facilitator pays the gas.

STELLAR_SECRET=S... python buyer.py RESOURCE_URL RPC_URL
"""

import base64
import json
import os
import re
import sys
import time
from datetime import UTC, datetime
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from stellar_sdk import Account, Keypair, Network, SorobanServer, TransactionBuilder, scval, xdr
from stellar_sdk.auth import authorize_entry

PASSPHRASE = Network.TESTNET_NETWORK_PASSPHRASE
# Stands where the facilitator will put its own account.
NO_ONE = Keypair.from_raw_ed25519_public_key(bytes(32)).public_key
LEDGER_SECONDS = 5


def fetch(url, headers):
    try:
        return urlopen(Request(url, headers=headers))
    except HTTPError as refusal:
        return refusal


def decode(text):
    return json.loads(base64.urlsafe_b64decode(text + "=="))


def credential(challenge, key, rpc):
    charge = decode(challenge["request"])
    arguments = [
        scval.to_address(key.public_key),
        scval.to_address(charge["recipient"]),
        scval.to_int128(int(charge["amount"])),
    ]
    envelope = (
        TransactionBuilder(Account(NO_ONE, 0), PASSPHRASE, base_fee=100)
        .append_invoke_contract_function_op(charge["currency"], "transfer", arguments)
        .set_timeout(300)
        .build()
    )
    simulation = SorobanServer(rpc).simulate_transaction(envelope)
    if simulation.error:
        sys.exit(simulation.error)
    seconds = (datetime.fromisoformat(challenge["expires"]) - datetime.now(UTC)).total_seconds()
    last_ledger = simulation.latest_ledger + int(seconds / LEDGER_SECONDS)
    entry = xdr.SorobanAuthorizationEntry.from_xdr(simulation.results[0].auth[0])
    envelope.transaction.operations[0].auth = [authorize_entry(entry, key, last_ledger, PASSPHRASE)]
    answer = {
        "challenge": challenge,
        "payload": {"type": "transaction", "transaction": envelope.to_xdr()},
        "source": f"did:pkh:{charge['methodDetails']['network']}:{key.public_key}",
    }
    return "Payment " + base64.urlsafe_b64encode(json.dumps(answer).encode()).decode().rstrip("=")


def main(url, rpc):
    key = Keypair.from_secret(os.environ["STELLAR_SECRET"])
    challenge = dict(re.findall(r'(\w+)="([^"]*)"', fetch(url, {}).headers["WWW-Authenticate"]))
    headers = {"Authorization": credential(challenge, key, rpc)}
    # The payment may still land, so the same credential goes again, and never a new one.
    while (reply := fetch(url, headers)).status == 503:
        time.sleep(int(reply.headers["Retry-After"]))
    if reply.status != 200:
        sys.exit(reply.read().decode())
    receipt = decode(reply.headers["Payment-Receipt"])
    print(json.dumps({"body": json.load(reply), "receipt": receipt}, indent=2))


if __name__ == "__main__":
    main(*sys.argv[1:])
