"""A SoftHSM token in the stack's folder, in which keys are made and from which none can be read."""

import os
import secrets
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Final, Self
from urllib.parse import quote

from pkcs11 import Attribute, Mechanism, MechanismFlag

from tollway.chains.remote_keys import Curve
from tollway.devnet import programs
from tollway.devnet.cache import Progress
from tollway.devnet.errors import DevnetError
from tollway.devnet.files import write_private
from tollway.signers.pkcs11 import KINDS
from tollway.signers.pkcs11_device import Session, device_of
from tollway.signers.pkcs11_uri import KeyUri

TOKEN: Final = "tollway"
_GENERATORS: Final = {
    Curve.SECP256K1: Mechanism.EC_KEY_PAIR_GEN,
    Curve.ED25519: Mechanism.EC_EDWARDS_KEY_PAIR_GEN,
}


class SoftHsm:
    def __init__(self, folder: Path, library: Path) -> None:
        self.folder = folder
        self.library = library
        self.settings = folder / "softhsm2.conf"
        self.pin = folder / "pin"

    @classmethod
    def within(cls, folder: Path, progress: Progress) -> Self:
        """The token that the folder has, or else a new one. Blocks."""
        tool, library = programs.softhsm(progress)
        hsm, tokens = cls(folder / "softhsm", library), folder / "softhsm" / "tokens"
        write_private(hsm.settings, f"directories.tokendir = {tokens}\nlog.level = ERROR\n")
        if not hsm.pin.exists():
            shutil.rmtree(tokens, ignore_errors=True)
            tokens.mkdir()
            pin = secrets.token_hex(8)
            pins = ("--pin", pin, "--so-pin", secrets.token_hex(8))
            done = subprocess.run(
                [tool, "--module", library, "--init-token", "--free", "--label", TOKEN, *pins],
                env=os.environ | {"SOFTHSM2_CONF": str(hsm.settings)},
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise DevnetError(f"softhsm2-util made no token: {done.stderr.strip()}")
            write_private(hsm.pin, pin)
        return hsm

    def uri(self, key: str) -> str:
        """Adds to what `new_keys` gave all that depends on where the folder and the library are."""
        library, pin, settings = (quote(str(p)) for p in (self.library, self.pin, self.settings))
        return f"{key}?module-path={library}&pin-source=file:{pin}&x-env=SOFTHSM2_CONF={settings}"

    async def new_keys(self, curve: Curve, names: Sequence[str]) -> list[str]:
        """Returns each key's URI, without its query."""
        # A genesis that was cut short may have left keys of these names.
        batch = secrets.token_hex(2)
        keys = [f"pkcs11:token={TOKEN};object={quote(name)}-{batch}" for name in names]
        device = device_of(str(self.library))
        async with device.held():
            for uri in (KeyUri.parse(self.uri(key)) for key in keys):
                await device.call(uri, partial(_generate, curve, uri.label))
        return keys


def _generate(curve: Curve, label: str | None, session: Session) -> None:
    with session.handle.token.open(rw=True) as writing:
        writing.generate_keypair(
            KINDS[curve].key_type,
            id=secrets.token_bytes(8),
            label=label,
            store=True,
            capabilities=MechanismFlag.SIGN | MechanismFlag.VERIFY,
            mechanism=_GENERATORS[curve],
            public_template={Attribute.EC_PARAMS: KINDS[curve].parameters[0]},
            private_template={Attribute.SENSITIVE: True, Attribute.EXTRACTABLE: False},
        )
