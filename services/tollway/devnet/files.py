"""The files that describe a local stack: its configuration, its secrets and devnet.json."""

import hmac
import os
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Final, get_args

from yarl import URL

from tollway.chains.evm.settings import SchemeName
from tollway.chains.families import known_networks
from tollway.config.roles import Role
from tollway.config.secrets import is_remote_key
from tollway.devnet.chains import RunningChain, process_name
from tollway.devnet.ports import Account

# Local finality takes 3 s, so this allows about 30 payouts a second.
TREASURY_WINDOW: Final = 128


def write_private(path: Path, text: str) -> Path:
    """Writes a file atomically, for its owner alone. Returns its path."""
    draft = path.with_name(f"{path.name}.draft")
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
    return draft.replace(path)


def secret(folder: Path, name: str, value: str) -> str:
    """Stores the value, and gives the reference by which a configuration names it."""
    return f"file:{write_private(folder / 'secrets' / name, value)}"


def role_logins(folder: Path, owner_url: str, config: Mapping[str, Any]) -> dict[str, str]:
    """A URL for each database role. Its password follows from the owner's, so it lasts."""
    owner, logins = URL(owner_url), {}
    prefix = config.get("roles", {}).get("prefix", owner.name)
    for role in Role:
        password = hmac.new(owner_url.encode(), role.encode(), "sha256").hexdigest()
        url = owner.with_user(f"{prefix}_{role}").with_password(password)
        logins[f"{role}Url"] = secret(folder, f"database-{role}", str(url))
    return logins


def webhook_key(folder: Path) -> str:
    """A reference to the key, which is made once."""
    remembered = folder / "secrets" / "webhook-key"
    key = remembered.read_text() if remembered.exists() else secrets.token_hex(32)
    return secret(folder, remembered.name, key)


def admin_token(folder: Path) -> str:
    remembered = folder / "secrets" / "admin-token"
    return remembered.read_text() if remembered.exists() else secrets.token_urlsafe(32)


def network_table(
    folder: Path, chain: RunningChain, uri: Callable[[str], str] = str
) -> dict[str, Any]:
    """`uri` completes the name of a key in SoftHSM."""
    name = process_name(chain.site.network)
    by_family: dict[str, dict[str, Any]] = {
        "evm": {
            "treasuryWindow": TREASURY_WINDOW,
            "schemes": list(get_args(SchemeName)),
            # The local Iris is as quick as the local chains.
            "fastAttestationSeconds": 0.2,
            "standardAttestationSeconds": chain.site.block_seconds,
        },
        "solana": {"treasuryFence": True},
    }
    spares = [treasury_entry(folder, spare, uri) for spare in chain.genesis.spare_treasuries]
    return chain.table | {
        **({"otherTreasuries": spares} if spares else {}),
        **by_family.get(chain.network.family, {}),
        **event_seed(folder, chain),
        **authorizer_keys(folder, chain, uri),
        "treasuryKey": _keys(folder, f"{name}-treasury", uri, chain.genesis.treasury_key),
        "gasKeys": _keys(folder, f"{name}-gas", uri, *chain.genesis.gas_keys),
    }


def authorizer_keys(
    folder: Path, chain: RunningChain, uri: Callable[[str], str] = str
) -> dict[str, str]:
    """EVM's setting. The key is made once, since every channel names an address that it gives."""
    if chain.network.family != "evm":
        return {}
    if chain.genesis.authorizer_key:
        return {"authorizerKeys": uri(chain.genesis.authorizer_key)}
    remembered = folder / "secrets" / f"{process_name(chain.site.network)}-authorizer"
    key = remembered.read_text() if remembered.exists() else "0x" + secrets.token_hex(32)
    return {"authorizerKeys": secret(folder, remembered.name, key)}


def event_seed(folder: Path, chain: RunningChain) -> dict[str, str]:
    """Solana's setting: the seed of the first treasury, so that any other may take its place."""
    if chain.network.family != "solana":
        return {}
    from tollway.chains.solana.event_seed import EventSeed
    from tollway.chains.solana.keys import event_seed_of

    file = folder / "secrets" / f"{process_name(chain.site.network)}-event-seed"
    if not is_remote_key(chain.genesis.treasury_key) and (seed := event_seed_of(chain.keys)):
        write_private(file, seed.reveal())
    elif not file.exists():
        write_private(file, EventSeed.new().reveal())
    return {"eventSeed": f"file:{file}"}


def treasury_entry(
    folder: Path, account: Account, uri: Callable[[str], str] = str
) -> dict[str, str]:
    """A row of `otherTreasuries`."""
    return {"address": account.address, "key": _keys(folder, account.address, uri, account.key)}


def _keys(folder: Path, name: str, uri: Callable[[str], str], *keys: str) -> str:
    if all(map(is_remote_key, keys)):
        return ", ".join(map(uri, keys))
    return secret(folder, name, "\n".join(keys))


def network_entry(chain: RunningChain) -> dict[str, Any]:
    return {
        "rpc": chain.url,
        "usdc": known_networks()[chain.site.network]["usdc"],
        "treasury": chain.genesis.treasury,
        "spareTreasuries": [spare.address for spare in chain.genesis.spare_treasuries],
        "buyerKeys": list(chain.genesis.buyer_keys),
        **chain.local.details(chain.site),
    }


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with the changes: tables merge, other values replace, and None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            result[key] = merged(result.get(key, {}), value)
        else:
            result[key] = value
    return result
