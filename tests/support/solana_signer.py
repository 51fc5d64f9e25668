"""A Solana key that is kept elsewhere, as in a KMS."""

import asyncio


class RemoteSigner:
    """Has only an address and `sign`, which yields to the event loop before it answers."""

    def __init__(self, keypair):
        self.address = str(keypair.pubkey())
        self.batches = []
        # A test replaces this to hold the answer back.
        self.delay = lambda: asyncio.sleep(0.01)

        async def sign(messages):
            self.batches.append(list(messages))
            await self.delay()
            return [bytes(keypair.sign_message(message)) for message in messages]

        self.sign = sign
