"""Remote keys in the settings, and `pkcs11:` URIs."""

import sys

import pytest

from tollway.chains.ports import Misconfigured
from tollway.config.load import settings_from
from tollway.config.secrets import ConfigError, keys_of
from tollway.devnet.chains import BASE, STELLAR
from tollway.signers.pkcs11_uri import KeyUri
from tollway.signers.registry import client_of

HSM = "pkcs11:token=a%20b;object=k;id=%01%ff?module-path=/lib/p.so&pin-source=env:PIN"
AWS = "awskms:alias/gas?endpoint=http://[::1]:4599"
SECRET = "5ec2e7"


def network_with(id=BASE, **keys):
    table = {"rpcUrls": "env:NODE", "treasury": "t", "gasAddresses": "g", **keys}
    servers = {"database": {"url": "env:DATABASE"}, "nats": {"urls": "env:NATS"}}
    return settings_from(servers | {"networks": {id: table}}).networks[id]


@pytest.mark.parametrize(
    ("setting", "secret"),
    [
        (f"{HSM},env:GAS, {AWS}", "0xab"),
        (f"\n {HSM}\r\n env:GAS\n{AWS.replace('awskms', 'AWSKMS')} ", "0xab"),
        ([HSM, " env:GAS", AWS], "0xab"),
        ("env:GAS", f"{HSM}\n0xab,{AWS}\n"),
        ("env:GAS", f'["{HSM}", "0xab", "{AWS}"]'),
        ("env:GAS", f"[{HSM}, 0xab, {AWS}]"),
    ],
)
def test_gas_keys_mix_references_and_private_keys(monkeypatch, setting, secret):
    monkeypatch.setenv("GAS", secret)
    assert keys_of(network_with(gasKeys=setting), treasury=False).gas == (HSM, "0xab", AWS)


def test_a_files_name_may_have_spaces_and_commas(tmp_path):
    (file := tmp_path / "gas, all of it").write_text("0xab")
    assert keys_of(network_with(gasKeys=f"file:{file}, {AWS}"), treasury=False).gas == ("0xab", AWS)


@pytest.mark.parametrize(
    "keys",
    [
        {"gasKeys": f"{AWS}, {SECRET}"},
        {"gasKeys": f"env:GAS {SECRET}"},
        {"gasKeys": ["file:/gas", SECRET]},
        {"treasuryKey": f"pkcs11:object=k?module-path=/p.so&pin-value={SECRET}"},
        {"otherTreasuries": [{"address": "a", "key": SECRET}]},
    ],
)
def test_a_secret_in_the_settings_is_refused_and_not_shown(keys):
    with pytest.raises(ConfigError, match=next(iter(keys))) as error:
        network_with(**keys)
    assert SECRET not in str(error.value)


def test_a_treasury_has_one_key():
    with pytest.raises(ConfigError, match="treasuryKey: expected one key"):
        keys_of(network_with(treasuryKey=f"{HSM} {AWS}"), treasury=True)


@pytest.mark.parametrize(("id", "gas"), [(BASE, ()), (STELLAR, (AWS,))])
def test_a_burner_opens_remote_gas_keys_only_where_they_pay_for_it(id, gas):
    assert keys_of(network_with(id, treasuryKey=HSM, gasKeys=AWS), treasury=True).gas == gas


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pkcs11", None)
    monkeypatch.delitem(sys.modules, "tollway.signers.pkcs11", raising=False)
    with pytest.raises(Misconfigured, match=r"pip install '\.\[pkcs11\]'"):
        client_of(HSM)


@pytest.mark.parametrize("source", ["file:{}", "file://{}", "{}"])
def test_a_uri_is_decoded_and_its_pin_read(tmp_path, source):
    (pin := tmp_path / "pin").write_text(f"{SECRET}\n")
    uri = KeyUri.parse(HSM.replace("env:PIN", source.format(pin)))
    assert (uri.token, uri.label, uri.id) == ({"token": "a b"}, "k", b"\x01\xff")
    assert (uri.module, uri.pin()) == ("/lib/p.so", SECRET)


@pytest.mark.parametrize(
    ("uri", "complaint"),
    [
        ("token=t?module-path=/p.so&pin-value={}", "object=LABEL"),
        ("object=k?pin-value={}", "module-path"),
        ("object=k;type=public?module-path=/p.so&pin-value={}", "type=private"),
        ("object=k;pin-value={}?module-path=/p.so", "before its"),
        ("object=k;object=l?module-path=/p.so&pin-value={}", "once each"),
        ("object=k?module-path=/p.so&pin={}", "after its"),
        ("object=k?module-path=/p.so&pin-value={}&pin-source=env:PIN", "one PIN"),
        ("object=k?module-path=/p.so&pin-value={}&x-env=HOME", "x-env"),
    ],
)
def test_a_bad_uri_is_explained_without_its_pin(uri, complaint):
    with pytest.raises(Misconfigured, match=complaint) as error:
        KeyUri.parse(f"pkcs11:{uri.format(SECRET)}")
    assert SECRET not in str(error.value)
