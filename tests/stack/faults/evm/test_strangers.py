"""Anyone can submit an authorization or deliver a message, and it counts once."""

from tests.support.books import all_reach, open_books, signed
from tests.support.processes import frozen
from tests.support.world import ARBITRUM, BASE
from tollway.store.attempts import decode_attempt


async def test_a_pull_that_a_stranger_made_first_counts(mesh):
    base = mesh.base
    async with open_books(mesh) as books:
        with base.dropping():
            after_ours = await books.accepted(await books.sign(BASE, BASE))
            await signed(after_ours, "pull")
            with frozen(mesh, "puller"):
                before_ours = await books.accepted(await books.sign(BASE, BASE))
                hashes = [await base.submit(payment) for payment in (after_ours, before_ours)]
        ends = await all_reach([after_ours, before_ours], "settled")

    assert [end["pullTxHash"] for end in ends] == hashes


async def test_a_mint_that_another_relayer_made_first_is_booked_once_under_their_hash(mesh):
    arbitrum = mesh.arbitrum
    async with open_books(mesh) as books:
        with arbitrum.dropping():
            payment = await books.pay(BASE, ARBITRUM)
            await payment.reaches("minting")
            mint = decode_attempt((await signed(payment, "mint"))["body"]).call
            theirs = await arbitrum.send(
                arbitrum.network.message_transmitter,
                "receiveMessage(bytes,bytes)",
                *(mint.message, mint.attestation),
            )
        end = await payment.reaches("settled")

    assert end["mintTxHash"] == theirs
    query = "SELECT tx_hash FROM ledger WHERE reference = $1 AND kind = 'mint'"
    assert [row[0] for row in await mesh.sql(query, end["payoutId"])] == [theirs]
