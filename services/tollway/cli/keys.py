"""`tollway keys`."""

from tollway.cli.common import Arguments, Commands, add_command, add_group, request_from
from tollway.cli.connections import operating, operator
from tollway.cli.output import print_listing
from tollway.clock import wall_clock
from tollway.operations.api_keys import ApiKeys, KeyList, Rotation


def register(commands: Commands) -> None:
    actions = add_group(commands, "keys", "rotate and revoke a merchant's API keys")
    listing = add_command(actions, "list", list_all, "list those that work")
    rotating = add_command(actions, "rotate", rotate, "make a new one, and print it")
    revoking = add_command(actions, "revoke", revoke, "end one at once")
    for command in (listing, rotating, revoking):
        command.add_argument("merchant")
    rotating.add_argument("--overlap-seconds", help="how long the others work (default: a day)")
    revoking.add_argument("key_id")


async def list_all(arguments: Arguments) -> int:
    async with operating(arguments) as (_, database):
        return _print(arguments, await ApiKeys(database, wall_clock).show(arguments.merchant))


async def rotate(arguments: Arguments) -> int:
    rotation = request_from(Rotation, overlapSeconds=arguments.overlap_seconds)
    async with operating(arguments) as (_, database):
        keys = ApiKeys(database, wall_clock)
        return _print(arguments, await keys.rotate(arguments.merchant, rotation, operator()))


async def revoke(arguments: Arguments) -> int:
    async with operating(arguments) as (_, database):
        keys = ApiKeys(database, wall_clock)
        left = await keys.revoke(arguments.merchant, arguments.key_id, operator())
    return _print(arguments, left)


def _print(arguments: Arguments, keys: KeyList) -> int:
    rows = [
        (key.key_id, f"{key.created_at:%F %T}", key.expires_at and f"{key.expires_at:%F %T}")
        for key in keys.items
    ]
    print_listing(arguments, keys, ("KEY", "MADE", "ENDS"), rows)
    if keys.api_key and not arguments.json:
        print(f"\nThe new key, shown only now: {keys.api_key}")
    return 0
