"""Stellar's three kinds of address: accounts (G), muxed accounts (M) and contracts (C)."""

from stellar_sdk import Address, MuxedAccount, StrKey, xdr

from tollway.chains.ports import Misconfigured
from tollway.chains.stellar.settings import StellarNetwork


def canonical(text: str) -> str:
    address = text.strip().upper()
    if address.startswith("S") and StrKey.is_valid_ed25519_secret_seed(address):
        raise ValueError("this is a secret key; give the address, which starts with G")
    is_muxed = StrKey.is_valid_med25519_public_key(address)
    if not (text.isascii() and (is_account(address) or is_contract(address) or is_muxed)):
        raise ValueError("a Stellar address starts with G, M or C, and ends in its checksum")
    return address


def is_account(address: str) -> bool:
    return StrKey.is_valid_ed25519_public_key(address)


def is_contract(address: str) -> bool:
    return StrKey.is_valid_contract(address)


def split(address: str) -> tuple[str, int | None]:
    """An M address as its G account and its id. Any other address comes back with None."""
    if not address.startswith("M"):
        return address, None
    muxed = MuxedAccount.from_account(address)
    return muxed.account_id, muxed.account_muxed_id


def join(account: str, muxed_id: int) -> str:
    return MuxedAccount(account, muxed_id).universal_account_id


def base(address: str) -> str:
    return split(address)[0]


def to_account_id(address: str) -> xdr.AccountID:
    key = xdr.Uint256(StrKey.decode_ed25519_public_key(address))
    return xdr.AccountID(xdr.PublicKey(xdr.PublicKeyType.PUBLIC_KEY_TYPE_ED25519, key))


def of_source(source: xdr.MuxedAccount) -> str:
    return MuxedAccount.from_xdr_object(source).account_id


def of_value(value: xdr.SCVal) -> str | None:
    return None if value.address is None else Address.from_xdr_sc_address(value.address).address


def ours(network: StellarNetwork) -> frozenset[str]:
    return frozenset({*network.treasury_addresses, *network.gas_addresses})


def forwarder(network: StellarNetwork) -> str:
    if network.forwarder is None:
        raise Misconfigured(f"{network.id}: set forwarder to Circle's CctpForwarder")
    return network.forwarder


def check_settings(network: StellarNetwork) -> None:
    if network.decimals != 7:
        raise Misconfigured(f"{network.id}: decimals is 7 on Stellar")
    accounts = [("treasury", network.treasury), ("usdcIssuer", network.usdc_issuer)]
    accounts += [("otherTreasuries", other.address) for other in network.other_treasuries]
    for name, address in accounts + [("gasAddresses", gas) for gas in network.gas_addresses]:
        if not is_account(address):
            raise Misconfigured(f"{network.id}: {name} takes G addresses, in capitals")
    for name, address in [
        ("usdc", network.usdc),
        ("tokenMessenger", network.token_messenger),
        ("messageTransmitter", network.message_transmitter),
        ("forwarder", forwarder(network)),
    ]:
        if not is_contract(address):
            raise Misconfigured(f"{network.id}: {name} takes a C address, in capitals")
