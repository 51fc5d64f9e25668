"""`tollway webhooks`."""

from tollway.cli.common import Arguments, CommandError, Commands, add_command, add_group
from tollway.cli.connections import operating, operator
from tollway.cli.output import print_json
from tollway.clock import wall_clock
from tollway.config.keyring import Keyring
from tollway.config.secrets import ConfigError
from tollway.operations.webhook_secrets import rewrite


def register(commands: Commands) -> None:
    actions = add_group(commands, "webhooks", "change how webhook secrets are stored")
    add_command(actions, "encrypt", encrypt, "store all under the first encryption key")
    add_command(actions, "decrypt", decrypt, "store all unencrypted, as before a rollback")


async def encrypt(arguments: Arguments) -> int:
    return await _rewrite(arguments, encrypted=True)


async def decrypt(arguments: Arguments) -> int:
    return await _rewrite(arguments, encrypted=False)


async def _rewrite(arguments: Arguments, *, encrypted: bool) -> int:
    async with operating(arguments) as (settings, database):
        if not settings.webhooks.encryption_keys:
            raise ConfigError("webhooks.encryptionKeys: expected at least one")
        keys = Keyring(settings.webhooks.encryption_keys)
        target = keys if encrypted else Keyring()
        done = await rewrite(database, keys, target, operator(), wall_clock())
    if arguments.json:
        print_json(done)
    else:
        print(f"stored the secrets of {done.endpoints} endpoints anew")
    if done.unreadable:
        raise CommandError(
            f"no key in webhooks.encryptionKeys opens the secrets of {len(done.unreadable)} "
            f"endpoints, such as {done.unreadable[0]}: add the key, or give each a new secret"
        )
    return 0
