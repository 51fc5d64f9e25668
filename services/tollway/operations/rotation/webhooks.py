"""Whether the webhook secrets are all under the first encryption key."""

from tollway.config.keyring import PLAIN, Keyring
from tollway.operations.advice import Advice, run
from tollway.operations.rotation.views import KeyView
from tollway.store.database import Queryable
from tollway.store.webhook_secrets import count_needing_other_keys, count_to_rewrite


async def encryption_view(source: Queryable, keys: Keyring) -> KeyView:
    unreadable = await count_needing_other_keys(source, keys.readable_ids)
    behind = await count_to_rewrite(source, keys.current_id, keys.readable_ids)
    return view_of(len(set(keys.readable_ids) - {PLAIN}), unreadable, behind)


def view_of(keys: int, unreadable: int, behind: int) -> KeyView:
    """Takes how many keys are set, and how many endpoints are under none or not the first."""
    view = KeyView(address="webhooks.encryptionKeys", standing="current", summary="")
    if unreadable:
        view.standing, view.is_unfinished = "dropped", True
        view.summary = f"Endpoints whose deliveries wait, since no key opens them: {unreadable:,}."
        view.steps = [Advice("Put their key back in the setting, and restart.")]
    elif not keys:
        view.standing = "unset"
        view.summary = "The database and its backups hold the secrets unencrypted."
        view.steps = [run("Set a key and restart. Then:", "webhooks", "encrypt")]
    elif behind:
        view.standing, view.is_unfinished = "changing", True
        view.summary = f"Endpoints that are not under the first key yet: {behind:,}."
        view.steps = [run("Once every process has that key first:", "webhooks", "encrypt")]
    elif keys > 1:
        view.standing, view.is_unfinished = "changing", True
        view.summary = "All secrets are under the first key, and none needs another."
        view.steps = [
            Advice("If the other key is the new one, move it first, and restart."),
            Advice("If it is the old one, remove it, and keep a copy for your backups."),
        ]
    else:
        view.summary = "All secrets are encrypted under the one key."
        view.steps = [Advice("Add a new key last, and restart.")]
    return view
