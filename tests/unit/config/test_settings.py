import pytest

from tollway.config.load import load_settings
from tollway.config.secrets import ConfigError, keys_of
from tollway.config.urls import reveal_url
from tollway.messages.steps import Step

BASE = "eip155:84532"
MINIMAL = f"""
[database]
url = "postgresql://tollway@db/tollway"
[nats]
urls = ["nats://nats:4222"]
[networks."{BASE}"]
rpcUrls = ["http://node:8545"]
treasury = "0xbf6A2502a3BcB4855Bd109525E73Fa028016beCC"
gasAddresses = ["0xd3266787F7EE78dAA09EB092aFC2806C066fa6cc"]
"""
NODE = MINIMAL.partition(f'[networks."{BASE}"]')[2]


@pytest.fixture
def load(tmp_path):
    def load(text, **environment):
        path = tmp_path / "tollway.toml"
        path.write_bytes(text.encode())
        return load_settings(path, environment)

    return load


def test_a_known_network_needs_only_its_node_and_accounts(load):
    settings = load(MINIMAL)
    base = settings.networks[BASE]
    assert (base.domain, base.eip712_name, base.final_depth) == (6, "USDC", "finalized")
    assert settings.iris_url == "https://iris-api-sandbox.circle.com"


def test_a_new_evm_chain_is_configuration_only(load):
    address = '"0x' + "11" * 20 + '"'
    added = f"""[networks."eip155:777"]{NODE}
        name = "New"\ntestnet = true\nblockSeconds = 1\ndomain = 77\neip712Name = "USDC"
        usdc = {address}\ntokenMessenger = {address}\nmessageTransmitter = {address}"""
    assert load(MINIMAL + added).networks["eip155:777"].chain_id == 777


def test_the_environment_overrides_the_file(load):
    settings = load(
        MINIMAL + "finalDepth = 9",
        TOLLWAY_NETWORKS__EIP155_84532__FINAL_DEPTH="3",
        TOLLWAY_NATS__URLS="nats://a:4222, nats://b:4222",
        TOLLWAY_GATEWAY__REUSE_PORT="true",
        TOLLWAY_RETRIES__BURN__ATTEMPTS="4",
        TOLLWAY_GATEWAY_PORT="tcp://injected-by-kubernetes",
    )
    assert settings.networks[BASE].final_depth == 3
    assert settings.nats.urls == ("nats://a:4222", "nats://b:4222")
    assert settings.gateway.reuse_port is True
    burn = settings.retries[Step.BURN]
    assert (burn.attempts, burn.max_backoff_seconds) == (4, 30)
    assert settings.retries[Step.MINT].attempts == 10


def test_case_separators_and_line_ends_change_nothing(load):
    typed = MINIMAL.replace("rpcUrls", "RPC_URLS").replace("[nats]", "[NATS]")
    typed = typed.replace(BASE, BASE.upper()).replace('"0xbf', '" 0xbf').replace("\n", "\r\n")
    assert load("\ufeff" + typed) == load(MINIMAL)


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ("finalDeth = 3", "finalDeth: unknown setting; expected finalDepth"),
        ("finalDepth = 0", f'networks."{BASE}".finalDepth: Expected `int` >= 1'),
        ("finalDepth = 1\nanswerDepth = 2", "finalDepth must be at least answerDepth"),
        ("finalDepth = 2\nfinal_depth = 3", "finalDepth is given twice"),
        ('treasuryKey = "0xabc"', "treasuryKey: expected env:NAME or file:PATH"),
        ("[gatway]", "gatway: unknown setting; expected gateway"),
        ('[gateway]\nlisten = "8402"', "gateway.listen: Expected `str` matching"),
        ("[fees]\nplatformBps = 0.5", "fees.platformBps: Expected `int`"),
        ('[[fees.routes]]\nfrom = "a"\nto = "b"', "fees.routes: expected a configured network"),
        ("[retries.brun]\nattempts = 1", "retries.brun: unknown setting; expected burn"),
        ('[networks."eip155:42161"]' + NODE, "expected mainnets alone or testnets alone"),
        ('[networks."eip155:777"]' + NODE, 'networks."eip155:777".name: expected a value'),
        ('[networks."cosmos:hub"]', "expected a CAIP-2 id in eip155, solana, stellar"),
        ("requireAgreement = true", "requireAgreement: expected two rpcUrls or more"),
        ("= 3", "cannot read"),
    ],
)
def test_a_bad_setting_is_named_with_what_was_expected(load, added, message):
    with pytest.raises(ConfigError) as refused:
        load(MINIMAL + added)
    assert message in str(refused.value)
    assert "0xabc" not in str(refused.value)


def test_a_misspelt_override_stops_start_up(load):
    with pytest.raises(ConfigError, match="POOLSIZ: unknown setting; expected poolSize"):
        load(MINIMAL, TOLLWAY_DATABASE__POOLSIZ="3")


def test_only_the_burner_reads_the_treasury_key(load, tmp_path):
    (tmp_path / "gas").write_text("one,\r\n two\n")
    secrets = f'gasKeys = "file:{tmp_path}/gas"\ntreasuryKey = "file:{tmp_path}/not-mounted"'
    network = load(MINIMAL + secrets).networks[BASE]

    assert keys_of(network, treasury=False).gas == ("one", "two")
    with pytest.raises(ConfigError, match="not-mounted"):
        keys_of(network, treasury=True)


def test_a_settings_word_may_be_in_any_case(load):
    settings = load(MINIMAL + 'finalDepth = " Safe"\n[ops]\nlogLevel = "INFO"')
    assert (settings.networks[BASE].final_depth, settings.ops.log_level) == ("safe", "info")
    assert load(MINIMAL, TOLLWAY_OPS__LOG_LEVEL="Debug").ops.log_level == "debug"
    with pytest.raises(ConfigError, match=r"ops\.logLevel: .*debug, error, info, warning"):
        load(MINIMAL + '[ops]\nlogLevel = "loud"')


@pytest.mark.parametrize(
    ("url", "missing"),
    [
        ("pay.example.com/k3y", "scheme"),
        ("pay.example.com:8402/k3y", "scheme"),
        ("wss://pay.example.com/k3y", "scheme"),
        ("https:/pay.example.com/k3y", "scheme"),
        ("https:///k3y", "host"),
        ("https://me:k3y/", "port"),
        ("https://[k3y", "host"),
        ("https://pay example.com/k3y", "host"),
    ],
)
def test_a_url_needs_its_scheme_and_host_and_is_never_quoted(load, monkeypatch, url, missing):
    monkeypatch.setenv("NODE", url)
    for setting, attempt in {
        "gateway.publicUrl": lambda: load(f'{MINIMAL}[gateway]\npublicUrl = "{url}"'),
        "iris.url": lambda: load(MINIMAL, TOLLWAY_IRIS__URL=url),
        f'networks."{BASE}".rpcUrls[0]': lambda: load(MINIMAL.replace("http://node:8545", url)),
        "rpcUrls[1]": lambda: reveal_url("env:NODE", "rpcUrls[1]"),
    }.items():
        with pytest.raises(ConfigError, match=missing) as refused:
            attempt()
        assert str(refused.value).startswith(f"{setting}: ")
        assert "k3y" not in str(refused.value)


def test_a_setting_names_a_network_as_a_command_does(load):
    def naming(table, network):
        route = f'from = "{network}"\nto = "{network}"'
        return load(f"""{MINIMAL.replace(f'"{BASE}"', table)}
            [[fees.routes]]\n{route}
            [[limits.routes]]\n{route}\ninFlight = 1
            [[limits.gas]]\nnetwork = "{network}"\nfailedPulls = 1
            [console.explorers]\n"{network}" = ""
        """)

    by_id = naming(f'"{BASE}"', BASE)
    assert naming('"Base Sepolia"', "BASE sepolia") == naming("base-sepolia", "base") == by_id
    overridden = load(MINIMAL, TOLLWAY_NETWORKS__BASE_SEPOLIA__FINAL_DEPTH="7")
    assert overridden.networks[BASE].final_depth == 7
    with pytest.raises(ConfigError, match=f"{BASE} is given twice"):
        load(f"{MINIMAL}[networks.base-sepolia]")
