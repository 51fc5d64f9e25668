"""Fills a merchant's reserve for refunds, with the stock `x402` package.

Set TOLLWAY_API_KEY to a key with the scope `refund`, and PAYER_KEY to the private key of an EVM
wallet that holds USDC.
"""

import argparse
import asyncio
import os
import sys

import httpx
from eth_account import Account
from x402 import x402Client
from x402.http.clients.httpx import x402HttpxClient
from x402.mechanisms.evm.exact import register_exact_evm_client


async def top_up(url: str, api_key: str, payer_key: str, at_most: str) -> httpx.Response:
    wallet = register_exact_evm_client(x402Client(), Account.from_key(payer_key))
    wallet.set_spend_controls({"max_amount_per_payment": at_most})
    async with x402HttpxClient(wallet, timeout=60) as payer:
        return await payer.post(url, headers={"Authorization": f"Bearer {api_key}"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facilitator", required=True, help="the merchant's facilitatorUrl")
    parser.add_argument("--network", default="eip155:84532", help="the reserve's")
    parser.add_argument("--at-most", default="$100", help="pay nothing if it costs more")
    args = parser.parse_args()
    api_key = os.environ.get("TOLLWAY_API_KEY") or parser.error("TOLLWAY_API_KEY is not set")
    payer_key = os.environ.get("PAYER_KEY") or parser.error("PAYER_KEY is not set")

    url = f"{args.facilitator}/reserves/{args.network}/top-ups"
    response = asyncio.run(top_up(url, api_key, payer_key, args.at_most))
    print(response.text)
    sys.exit(response.is_error)


if __name__ == "__main__":
    main()
