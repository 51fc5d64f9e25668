"""The catalogue of paid resources, and the merchants that opted into it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from tollway.store.database import Connection, Queryable


class ListingRow(NamedTuple):
    listing: dict[str, Any]
    accepts: dict[str, Any]
    updated_at: datetime


async def set_discoverable(connection: Connection, merchant_id: str, wanted: bool) -> None:
    """Opts a merchant into the catalogue, or out of it, which deletes its listings."""
    await connection.execute(
        "INSERT INTO discoverable_merchants VALUES ($1) ON CONFLICT DO NOTHING"
        if wanted
        else "DELETE FROM discoverable_merchants WHERE merchant_id = $1",
        merchant_id,
    )


async def discoverable(source: Queryable, merchant_ids: Sequence[str]) -> dict[str, datetime]:
    """Returns when each of these merchants opted in, for those that did."""
    sql = "SELECT merchant_id, since FROM discoverable_merchants WHERE merchant_id = ANY($1)"
    return {row["merchant_id"]: row["since"] for row in await source.fetch(sql, merchant_ids)}


async def put(
    connection: Connection, merchant_id: str, key: str, row: ListingRow, words: str, most: int
) -> None:
    """Stores a listing. A merchant keeps only the `most` that were paid for most recently."""
    sql = """INSERT INTO listings AS old
             SELECT merchant_id, $2, $3, $4, $5, $6 FROM discoverable_merchants
             WHERE merchant_id = $1 FOR KEY SHARE
             ON CONFLICT (merchant_id, key) DO UPDATE
             SET listing = excluded.listing, accepts = old.accepts || excluded.accepts,
                 words = excluded.words, updated_at = excluded.updated_at"""
    await connection.execute(
        sql, merchant_id, key, _json(row.listing), _json(row.accepts), words, row.updated_at
    )
    sql = """DELETE FROM listings WHERE merchant_id = $1 AND key IN (
                 SELECT key FROM listings WHERE merchant_id = $1
                 ORDER BY updated_at DESC OFFSET $2)"""
    await connection.execute(sql, merchant_id, most)


async def find(
    source: Queryable, wanted: Mapping[str, Any], since: datetime, limit: int, offset: int
) -> tuple[list[ListingRow], int]:
    """Returns a page of listings, and how many match in all. Absent filters match everything."""
    filters = ("type", "extensions", "network", "scheme", "pay_to", "words")
    sql = """WITH matching AS (
                 SELECT merchant_id, key FROM listings JOIN merchants m ON m.id = merchant_id
                 WHERE updated_at > $7 AND NOT m.suspended
                   AND ($1::text IS NULL OR listing->>'type' = lower($1))
                   AND ($2::text IS NULL OR listing->'extensions' ? lower($2))
                   AND EXISTS (
                       SELECT FROM jsonb_each(accepts) a(network, terms)
                       WHERE ($3::text IS NULL OR a.network = $3)
                         AND ($4::text IS NULL OR terms->>'scheme' = lower($4))
                         AND ($5::text IS NULL OR lower(terms->>'payTo') = lower($5)))
                   AND NOT EXISTS (SELECT FROM unnest($6::text[]) w WHERE strpos(words, w) = 0))
             SELECT (SELECT count(*) FROM matching), array(
                 SELECT json_build_array(listing, accepts, updated_at)
                 FROM (SELECT * FROM matching ORDER BY merchant_id, key LIMIT $8 OFFSET $9) page
                 JOIN listings USING (merchant_id, key) ORDER BY merchant_id, key)"""
    [found] = await source.fetch(sql, *map(wanted.get, filters), since, limit, offset)
    return [msgspec.json.decode(text, type=ListingRow) for text in found[1]], found[0]


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
