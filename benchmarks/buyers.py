"""Many funded buyers on one EVM chain, who sign one-cent payments quickly."""

import asyncio
import secrets
import time
from itertools import cycle

import msgspec
from coincurve import PrivateKey

from benchmarks.measuring import CENT
from tests.support.world import BASE
from tollway.chains.evm.hashing import keccak
from tollway.devnet.evm import typed_data
from tollway.devnet.evm.calls import call, transact, view
from tollway.devnet.evm.genesis import address_of, new_key

# With fewer, a shared transaction would find its payers' balances warm, and use less gas.
BUYERS = 200
FUNDS = 1000 * 10**6
VALID_SECONDS = 3600
SIGNED_AT_A_TIME = 100
DOMAIN = b"EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)"
FIELDS = ",".join(f"{kind} {name}" for name, kind in typed_data.AUTHORIZATION_FIELDS.items())
AUTHORIZATION = keccak(f"TransferWithAuthorization({FIELDS})".encode())


class Buyers:
    def __init__(self, world, keys):
        self._world, self._chain = world, world.chains[BASE]
        self._keys = {address_of(key): PrivateKey.from_hex(key[2:]) for key in keys}
        self._turns = cycle(self._keys.items())

    @classmethod
    async def funded(cls, world):
        buyers = cls(world, [new_key() for _ in range(BUYERS)])
        await transact(buyers._chain.rpc, *buyers._calls("mint(address,uint256)", FUNDS))
        return buyers

    async def spent(self):
        """By the chain's balances."""
        return BUYERS * FUNDS - sum(await view(self._chain.rpc, *self._calls("balanceOf(address)")))

    async def sign(self, seller, count):
        """Bodies for /verify and /settle. The buyers take turns."""
        terms = self._world.terms(seller, BASE, CENT, timeout=VALID_SECONDS)
        name, version, chain_id, token = typed_data.token_domain(terms).values()
        texts = (keccak(text) for text in (DOMAIN, name.encode(), version.encode()))
        domain = keccak(b"".join(texts) + _words(chain_id, int(token, 16)))
        bodies = []
        while more := min(count - len(bodies), SIGNED_AT_A_TIME):
            bodies += [_body(terms, domain, *next(self._turns)) for _ in range(more)]
            await asyncio.sleep(0)  # The nodes' proxies are on this loop.
        return bodies

    def _calls(self, function, *arguments):
        usdc = self._chain.network.usdc
        return [call(usdc, function, address, *arguments) for address in self._keys]


def _body(terms, domain, address, key):
    now, nonce = int(time.time()), secrets.token_bytes(32)
    after, before = now - 600, now + VALID_SECONDS
    fields = _words(int(address, 16), int(terms["payTo"], 16), CENT, after, before)
    digest = keccak(b"\x19\x01" + domain + keccak(AUTHORIZATION + fields + nonce))
    signature = key.sign_recoverable(digest, hasher=None)
    payload = {
        "signature": f"0x{signature[:64].hex()}{signature[64] + 27:x}",
        "authorization": {
            "from": address,
            "to": terms["payTo"],
            "value": str(CENT),
            "validAfter": str(after),
            "validBefore": str(before),
            "nonce": f"0x{nonce.hex()}",
        },
    }
    payment = {"x402Version": 2, "accepted": terms, "payload": payload}
    body = {"x402Version": 2, "paymentPayload": payment, "paymentRequirements": terms}
    return msgspec.json.encode(body).decode()


def _words(*numbers):
    return b"".join(number.to_bytes(32) for number in numbers)
