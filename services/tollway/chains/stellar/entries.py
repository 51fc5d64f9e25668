"""The keys of the ledger entries that Tollway reads."""

from stellar_sdk import Address, Asset, scval, xdr

from tollway.chains.stellar.addresses import is_contract, to_account_id
from tollway.chains.stellar.settings import StellarNetwork


def usdc_asset(network: StellarNetwork) -> Asset:
    return Asset("USDC", network.usdc_issuer)


def setting(name: xdr.ConfigSettingID) -> xdr.LedgerKey:
    chosen = xdr.LedgerKeyConfigSetting(name)
    return xdr.LedgerKey(xdr.LedgerEntryType.CONFIG_SETTING, config_setting=chosen)


def account(address: str) -> xdr.LedgerKey:
    owner = xdr.LedgerKeyAccount(to_account_id(address))
    return xdr.LedgerKey(xdr.LedgerEntryType.ACCOUNT, account=owner)


def trustline(address: str, asset: Asset) -> xdr.LedgerKey:
    line = xdr.LedgerKeyTrustLine(to_account_id(address), asset.to_trust_line_asset_xdr_object())
    return xdr.LedgerKey(xdr.LedgerEntryType.TRUSTLINE, trust_line=line)


def is_authorized(line: xdr.TrustLineEntry) -> bool:
    return bool(line.flags.uint32 & xdr.TrustLineFlags.AUTHORIZED_FLAG)


def contract_data(contract: str, key: xdr.SCVal, *, temporary: bool = False) -> xdr.LedgerKey:
    kinds = xdr.ContractDataDurability
    data = xdr.LedgerKeyContractData(
        Address(contract).to_xdr_sc_address(),
        key,
        kinds.TEMPORARY if temporary else kinds.PERSISTENT,
    )
    return xdr.LedgerKey(xdr.LedgerEntryType.CONTRACT_DATA, contract_data=data)


def contract_balance(token: str, holder: str) -> xdr.LedgerKey:
    return contract_data(token, scval.to_enum("Balance", scval.to_address(holder)))


def usdc_balance(network: StellarNetwork, holder: str) -> xdr.LedgerKey:
    """Where the USDC of a G or C address is kept."""
    if is_contract(holder):
        return contract_balance(network.usdc, holder)
    return trustline(holder, usdc_asset(network))


def used_nonce(payer: str, nonce: int) -> xdr.LedgerKey:
    key = xdr.SCVal(xdr.SCValType.SCV_LEDGER_KEY_NONCE, nonce_key=xdr.SCNonceKey(xdr.Int64(nonce)))
    return contract_data(payer, key, temporary=True)


def allowance(token: str, owner: str, spender: str) -> xdr.LedgerKey:
    parties = {"from": scval.to_address(owner), "spender": scval.to_address(spender)}
    key = scval.to_enum("Allowance", scval.to_struct(parties))
    return contract_data(token, key, temporary=True)
