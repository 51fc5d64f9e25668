import pytest

from tollway.config.secrets import ConfigError
from tollway.devnet import own_settings
from tollway.devnet.chains import BASE, NETWORKS


@pytest.fixture
def read(tmp_path):
    def read(text, networks=NETWORKS):
        (file := tmp_path / "own.toml").write_bytes(text.encode())
        return own_settings.read(file, networks)

    return read


def test_keys_take_the_spelling_of_the_generated_ones(read):
    text = "\ufeff[NETWORKS.base-sepolia]\r\nfinal_depth = 9\r\n[Retries.BURN]\r\nAttempts = 2"
    assert read(text) == {
        "networks": {BASE: {"finalDepth": 9}},
        "retries": {"burn": {"attempts": 2}},
    }
    assert read("") == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[gateway]\nsettleWait = 3", "gateway.settleWait: unknown setting"),
        ("gateway = 3", "gateway: expected a table"),
        (f'[networks."{BASE}"]\nfinalDepth = 0', "finalDepth: Expected"),
        ('[networks."Stellar Testnet"]\nresendSeconds = 1', f"this stack runs only {BASE}"),
        ("[fees", "cannot read"),
    ],
)
def test_what_a_service_would_refuse_is_named(read, text, message):
    with pytest.raises(ConfigError, match=f"own.toml.*{message}|{message}.*own.toml"):
        read(text, [BASE])
