"""Buys a resource with the stock `x402` package. Nothing here knows of Tollway.

Set BUYER_KEY to the private key of an EVM wallet that holds USDC.
"""

import argparse
import asyncio
import os
import sys

import httpx
from eth_account import Account
from x402 import x402Client
from x402.http.clients.httpx import PaymentError, x402HttpxClient
from x402.http.utils import decode_payment_required_header, decode_payment_response_header
from x402.mechanisms.evm.exact import register_exact_evm_client


async def buy(url: str, key: str) -> httpx.Response:
    wallet = register_exact_evm_client(x402Client(), Account.from_key(key))
    # This waits five seconds for an answer. On a public chain, pass `timeout=60`.
    async with x402HttpxClient(wallet) as buyer:
        return await buyer.get(url)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    args = parser.parse_args()
    key = os.environ.get("BUYER_KEY") or parser.error("BUYER_KEY is not set")

    try:
        response = asyncio.run(buy(args.url, key))
    except (PaymentError, httpx.HTTPError) as error:
        if any(isinstance(each, httpx.TimeoutException) for each in (error, error.__cause__)):
            sys.exit("No answer in time. The payment may still settle.")
        sys.exit(f"Failed: {error}")

    if header := response.headers.get("PAYMENT-RESPONSE"):
        receipt = decode_payment_response_header(header)
        if not receipt.success:
            sys.exit(f"Not settled: {receipt.error_reason}")
        print(f"Paid on {receipt.network} in {receipt.transaction}")
    elif header := response.headers.get("PAYMENT-REQUIRED"):
        sys.exit(f"Refused: {decode_payment_required_header(header).error}")
    print(response.text)
    sys.exit(response.is_error)


if __name__ == "__main__":
    main()
