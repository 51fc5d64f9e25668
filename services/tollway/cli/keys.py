"""`tollway keys`."""

from tollway.cli.common import Arguments, Commands, add_command, add_group, request_from
from tollway.cli.connections import operating, operator
from tollway.cli.output import print_listing
from tollway.clock import wall_clock
from tollway.operations.api_keys import ApiKeys, KeyList, NewKey
from tollway.operations.scopes import Scope


def register(commands: Commands) -> None:
    actions = add_group(commands, "keys", "add, rotate and revoke a merchant's API keys")
    listing = add_command(actions, "list", list_all, "list those that work")
    adding = add_command(actions, "add", add, "make one with scopes, print it, and end no other")
    rotating = add_command(actions, "rotate", rotate, "replace the full keys, or one key")
    revoking = add_command(actions, "revoke", revoke, "end one at once")
    for command in (listing, adding, rotating, revoking):
        command.add_argument("merchant")
    scopes = f"{', '.join(Scope)}; repeat it, or separate them with commas"
    adding.add_argument("--scope", action="append", required=True, help=scopes)
    rotating.add_argument("--key", metavar="KEY_ID", help="replace only this one, with its scopes")
    rotating.add_argument("--overlap-seconds", help="how long the old ones work (default: a day)")
    revoking.add_argument("key_id")


async def list_all(arguments: Arguments) -> int:
    async with operating(arguments) as (_, database):
        return _print(arguments, await ApiKeys(database, wall_clock).show(arguments.merchant))


async def add(arguments: Arguments) -> int:
    scopes = " ".join(arguments.scope).replace(",", " ").split()
    return await _make(arguments, NewKey(scopes=scopes))


async def rotate(arguments: Arguments) -> int:
    new = request_from(NewKey, overlapSeconds=arguments.overlap_seconds, replaces=arguments.key)
    return await _make(arguments, new)


async def revoke(arguments: Arguments) -> int:
    async with operating(arguments) as (_, database):
        keys = ApiKeys(database, wall_clock)
        left = await keys.revoke(arguments.merchant, arguments.key_id, operator())
    return _print(arguments, left)


async def _make(arguments: Arguments, new: NewKey) -> int:
    async with operating(arguments) as (_, database):
        keys = ApiKeys(database, wall_clock)
        return _print(arguments, await keys.make(arguments.merchant, new, operator()))


def _print(arguments: Arguments, keys: KeyList) -> int:
    rows = [
        (
            key.key_id,
            f"{key.created_at:%F %T}",
            key.expires_at and f"{key.expires_at:%F %T}",
            ", ".join(key.scopes),
        )
        for key in keys.items
    ]
    print_listing(arguments, keys, ("KEY", "MADE", "ENDS", "SCOPES"), rows)
    if keys.api_key and not arguments.json:
        print(f"\nThe new key, shown only now: {keys.api_key}")
    return 0
