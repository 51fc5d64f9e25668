"""`tollway init`: a commented configuration to start from."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from tollway.chains.families import family_of, known_networks
from tollway.chains.names import id_of, known_names
from tollway.cli.common import Arguments, CommandError, Commands, add_command, add_networks
from tollway.config.fees import Fees
from tollway.config.secrets import ConfigError

DEFAULT_NETWORKS: Final = ("Base Sepolia", "Arbitrum Sepolia", "Solana Devnet", "Stellar Testnet")

_COMMON: Final = """\
# Tollway's settings. docs/configuration.md lists them all.
# Replace every FILL_IN, then run `tollway migrate` and `tollway check`.
# No secret goes in here: "env:NAME" and "file:PATH" say where one is.

[database]
# postgresql://USER:PASSWORD@HOST/DATABASE. Production needs synchronous replication.
url = "env:DATABASE_URL"

[roles]
# Each service acts as a role of its own, which `tollway migrate` makes. Its user needs CREATEROLE.
enabled = true
# With a URL of its own, a service needs no database.url. docs/roles.md has one for each role.
# sellerUrl = "env:SELLER_DATABASE_URL"

[nats]
urls = ["nats://127.0.0.1:4222"]
# Use 3 on a cluster.
replicas = 1
# credentialsFile = "user.creds"
# caFile = "ca.crt"

[gateway]
# The seller API, and the address that sellers are given for it.
listen = "127.0.0.1:8402"
# publicUrl = "https://pay.example.com"
# The admin API and the console. Keep them off the internet.
adminListen = "127.0.0.1:8403"
adminToken = "env:ADMIN_TOKEN"
# A request with a field that its route does not know gets a 400. x402 and MPP bodies are exempt.
refuseUnknownFields = true
# A /settle that runs out of time with nothing signed cancels its pull, and refuses.
cancelUnsignedPulls = true

[sagas]
# A burn is minted as soon as Circle attests it, and a payout shows as delivered once it is in a
# block. The books still wait for finality.
earlyDelivery = true

[limits]
# One merchant's flood leaves the others their part of each route, and their speed.
fairShares = true

[health]
# A treasury that has been unable to pay out for this long takes no new payments. Allow for two
# waits for finality: on Linea, many hours.
closeAfterSeconds = 3600

# Refuses listed payers and recipients, and holds their money if it is already pulled.
# [screening]
# Plain addresses, or OFAC's SDN.XML. It is read again when it changes.
# listFile = "/var/lib/tollway/SDN.XML"
# A vendor, by the contract in docs/screening.md.
# hookUrl = "https://screening.example.com/check"
# hookToken = "env:SCREENING_TOKEN"
# While the hook fails, payments are refused and payouts wait. "allow" lets them go.
# hookFailureBeforePull = "refuse"
# hookFailureAfterPull = "wait"

[changes]
# A change of a merchant's wallet waits a day. The merchant is told, and can cancel it.
walletDelaySeconds = 86400
# Once gateway.adminTokens names a second person, let it need the approval of both.
# walletNeedsApproval = true
# The burner sends your fees only to these addresses.
limitWithdrawals = true
# withdrawalAddresses = {{ "NETWORK" = ["ADDRESS"] }}

[holds]
# The deny list also holds the payouts and refunds to an address.
denyList = true

[webhooks]
# Encrypts their secrets in the database. Make it with `openssl rand -hex 32`, and keep a copy.
encryptionKeys = ["env:WEBHOOK_KEY"]

[refunds]
# You pay the gas of this many refunds of one payment, and its merchant that of the rest.
freePerPayment = 1
# No refund opens a payer's token account on Solana, whose rent the payer could keep.
wholeOpensAccount = false

[fees]
# Your share of each payment, in hundredths of a percent.
platformBps = {fees.platform_bps}
# Fees are what gas, data and rent cost now, and this much more.
followCost = true
marginPercent = {fees.margin_percent}
# Bounds on each fee, in millionths of a USDC.
floor = {fees.floor}
ceiling = {fees.ceiling}
# What is charged while a cost is stale: for each payment, for each payout on the same chain or
# across chains, and for opening a merchant's token account on Solana.
pull = {fees.pull}
transfer = {fees.transfer}
bridge = {fees.bridge}
rent = 400000
# A channel's claim pays for its own gas, and for that of its sweep, deposits and refunds.
channelGas = true

[prices]
# What each chain's own coin costs. These are examples: put in today's prices.
dollars = {{ {dollars} }}
# With a feed, they only guard against an answer that is absurd.
# feedUrl = "https://api.coingecko.com/api/v3"
# feedToken = "env:PRICE_FEED_TOKEN"
"""

_NETWORK: Final = """
# {name}
[networks."{id}"]
# Tried in order.
rpcUrls = ["env:{prefix}_RPC_URL"]
# With a second provider's URL, money can wait for both to agree.
# requireAgreement = true
# Pays sellers before a pull is final, with at most this much of your own money at risk: 100 USDC.
# advanceLimit = 100_000_000
# The address that buyers pay. Only the burner reads its key, and nothing else may sign with it.
treasury = "FILL_IN"
treasuryKey = "env:{prefix}_TREASURY_KEY"
# They pay for pulls and mints, and hold no USDC. The secret has all their keys, apart by commas.
gasAddresses = ["FILL_IN"]
gasKeys = "env:{prefix}_GAS_KEYS"
"""


def register(commands: Commands) -> None:
    command = add_command(commands, "init", run, "write a commented configuration", json=False)
    add_networks(command, "a network's id or name", default="four testnets")
    command.add_argument("file", nargs="?", help="where to write (default: tollway.toml)")


async def run(arguments: Arguments) -> int:
    path = Path(arguments.file or arguments.config or "tollway.toml")
    _write_new(path, text := configuration(arguments.network or DEFAULT_NETWORKS))
    print(f"Wrote {path}. Fill it in, then run `tollway check --config {path}`.")
    if names := re.findall(r'^authorizerKeys = "env:(\w+)"', text, re.MULTILINE):
        print("Channels need a new key in each of these variables, for the puller alone.")
        print("Make it with `openssl rand -hex 32`, and keep a copy:", *names, sep="\n  ")
    return 0


def configuration(names: Sequence[str]) -> str:
    chosen = {id: known_networks()[id] for id in map(_network_named, names)}
    if len({table["testnet"] for table in chosen.values()}) > 1:
        raise ConfigError("--network: expected mainnets alone or testnets alone")
    if len({table["domain"] for table in chosen.values()}) < len(chosen):
        raise ConfigError("--network: expected a different CCTP domain for each")
    coins = {table["coin"]: family_of(id).example_dollars for id, table in chosen.items()}
    dollars = ", ".join(f"{coin} = {examples[coin]}" for coin, examples in coins.items())
    text = _COMMON.format(fees=Fees(), dollars=dollars)
    for id, table in chosen.items():
        family, name = family_of(id), table["name"]
        text += (_NETWORK + family.init_text).format(id=id, name=name, prefix=_spelled(name))
        text += "".join(ask for key, ask in family.init_text_if_missing.items() if key not in table)
    return text


def _network_named(text: str) -> str:
    if id := id_of(text, known_names()):
        return id
    names = ", ".join(table["name"] for table in known_networks().values())
    raise ConfigError(f"--network: expected the id or name of one of {names}; got {text!r}")


def _spelled(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.strip()).upper()


def _write_new(path: Path, text: str) -> None:
    try:
        with path.open("x") as file:
            file.write(text)
    except FileExistsError:
        raise CommandError(f"{path} exists and is left as it is: name another file") from None
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from None
