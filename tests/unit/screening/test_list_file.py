import os
import tomllib
import tracemalloc
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from solders.pubkey import Pubkey
from stellar_sdk import Keypair, MuxedAccount, StrKey

from tests.support.screening import publish, sdn_xml
from tests.support.world import SOLANA as SOLANA_ID
from tollway.chains.ports import Refusal
from tollway.chains.solana.derivation import token_account
from tollway.cli.init import DEFAULT_NETWORKS, configuration
from tollway.clock import wall_clock
from tollway.config.load import settings_from
from tollway.config.screening import Screening
from tollway.gateway.settle.screening import PaymentScreening
from tollway.screening import formats, list_file
from tollway.screening.list_file import QUIET_BEFORE_REMOVING, ListFile
from tollway.screening.sources import Sources
from tollway.screening.status import list_status

EVM = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
OTHER = "0xfB6916095ca1df60bB79Ce92cE3Ea74c37c5d359"
SOLANA = "MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr"
STELLAR = Keypair.from_raw_ed25519_seed(bytes(32)).public_key
CONTRACT = StrKey.encode_contract(bytes(range(32)))
ELSEWHERE = [
    "1A1zP1eP5QGefi2DMPTfTL5SLmv7DivfNa",
    "TR7NHqjeKQxGTCi8q8ZY4pL8otSzgjLj6t",
    "bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4",
    "ltc1qw508d6qejxtdg4y5r3zarvary0c5xw7kgmn4n9",
    "0x" + "ab" * 32,
]
ETH = "Digital Currency Address - ETH"
DAY = 86400


def muxed(id):
    return MuxedAccount(STELLAR, id).account_muxed


class Watched(ListFile):
    """With a clock that the test moves."""

    def __init__(self, path):
        self.now = datetime.now(UTC)
        super().__init__(path, DAY, lambda: self.now)

    async def reads(self, content):
        self.path.unlink(missing_ok=True)
        self.path.write_bytes(content.encode() if isinstance(content, str) else content)
        await self.settles()

    async def settles(self):
        await self.refresh()
        self.now += QUIET_BEFORE_REMOVING
        await self.refresh()


@pytest.fixture
def listed(tmp_path):
    return Watched(tmp_path / "list")


@pytest.mark.parametrize(
    "text",
    [
        f"{EVM}\n{SOLANA}\n{STELLAR}\n",
        f"\ufeff{EVM}\r\n\r\n{SOLANA}\r\n{STELLAR}",
        f"{EVM.lower()}\r{SOLANA}\r{STELLAR.lower()}\r",
        f"# was {OTHER}\n  {EVM.upper()}  # {OTHER}\n\t{SOLANA}\xa0\n{STELLAR} // {OTHER}\n",
        f'address,name\n"{EVM}","0xLabs, B"\n{SOLANA};x\nC,{STELLAR}\n',
        f"Case #1,{EVM}\nA // B;{SOLANA}\n#{OTHER}\nC#,{STELLAR} # {OTHER}\nnone # {OTHER}\n",
        f'["{EVM[2:]}", "{SOLANA}", "{STELLAR}"]',
        f"eip155:1:{EVM}\nhttps://example.com/{SOLANA}\n{STELLAR}\n" + "\n".join([*ELSEWHERE, ""]),
    ],
)
async def test_a_list_means_the_same_however_it_is_written(listed, text):
    await listed.reads(text)
    assert (listed.accounts, listed.problem) == ({EVM.lower(), SOLANA, STELLAR}, None)
    assert all(map(listed.has, (EVM, SOLANA, STELLAR)))
    assert not any(map(listed.has, (OTHER, SOLANA.swapcase(), CONTRACT)))


@pytest.mark.parametrize("entry", [STELLAR, muxed(1), muxed(2**64 - 1).lower()])
async def test_a_stellar_account_and_its_muxed_addresses_are_one(listed, entry):
    await listed.reads(f"{entry}\n{CONTRACT}")
    assert all(map(listed.has, (STELLAR, muxed(1), muxed(7), CONTRACT)))
    assert not listed.has(MuxedAccount(Keypair.random().public_key, 1).account_muxed)
    assert listed.problem is None


async def test_a_listed_token_account_stops_its_wallet(tmp_path):
    network = settings_from(tomllib.loads(configuration(DEFAULT_NETWORKS))).networks[SOLANA_ID]
    account = token_account(*map(Pubkey.from_string, (SOLANA, network.usdc)))
    listed = ListFile(tmp_path / "list", DAY, wall_clock, {network.id: network})
    publish(listed.path, str(account))
    await listed.refresh()
    assert listed.has(SOLANA, network.id)
    assert not any(listed.has(other, network.id) for other in (network.usdc, ""))

    screening = PaymentScreening(Screening(), Sources(listed))
    payment = SimpleNamespace(network="eip155:1", payer=EVM)
    with pytest.raises(Refusal, match="merchant"):
        screening.check_list(payment, SimpleNamespace(network=network.id, wallet=SOLANA))


@pytest.mark.parametrize("options", [{}, {"namespace": "http://tempuri.org/sdnList.xsd"}])
@pytest.mark.parametrize("start", ["", "\ufeff"])
async def test_the_sdn_list_is_matched_by_form_and_not_by_label(listed, start, options):
    ids = [
        ("Digital Currency Address - USDT", f" {EVM} "),
        (" digital\xa0currency address - XBT", SOLANA),
        ("Digital Currency Address - TRX", ELSEWHERE[1]),
        ("Registration Number", OTHER),
    ]
    await listed.reads(start + sdn_xml(ids, **options))
    assert (listed.accounts, listed.problem) == ({EVM.lower(), SOLANA}, None)
    assert listed.contents.skipped == 1
    assert listed.contents.published == datetime(2026, 12, 18, tzinfo=UTC)


async def test_the_sdn_list_is_not_held_in_memory(listed):
    listed.path.write_text(sdn_xml([(ETH, EVM)] + [("Passport", "1")] * 5000))
    tracemalloc.start()
    await listed.refresh()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert listed.has(EVM)
    assert peak < listed.path.stat().st_size / 2


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ("", "no address"),
        ("# made at noon\n", "no address"),
        ("Not Found", "no address"),
        (b"\0" * 100, "no address"),
        (OTHER.encode("utf-16"), "UTF-8"),
        (f"{OTHER}\n{EVM[:20]}", "line 2: an EVM address"),
        (f"{OTHER}\n{EVM}0", "line 2: an EVM address"),
        (f"{OTHER}\n{STELLAR[:40]}", "line 2: a Stellar address"),
        (f"{OTHER}\n{STELLAR[:-2]}AA", "line 2: the Stellar checksum"),
        (f"{OTHER}\n{SOLANA.lower()}", "line 2: a Solana address"),
        (f"{OTHER}\n{SOLANA[:34]}", "line 2 has no address and no line end"),
        ("<html><body>Forbidden</body></html>", "not html"),
        ('<?xml version="1.0" encoding="made-up"?><sdnList/>', "malformed"),
        (sdn_xml([(ETH, OTHER)])[:-12], "cut short"),
        (sdn_xml([(ETH, OTHER)], count=2), "Record_Count is 2"),
        (sdn_xml([("Passport", "1")]), "no address"),
    ],
    ids=lambda value: repr(value[-24:]),
)
async def test_a_bad_file_is_named_and_removes_no_one(listed, content, why):
    await listed.reads(EVM)
    await listed.reads(content)
    assert listed.has(EVM)
    assert why in listed.problem
    await listed.reads(OTHER)
    assert (listed.accounts, listed.problem) == ({OTHER.lower()}, None)


async def test_a_file_that_is_gone_removes_no_one(listed):
    await listed.reads(EVM)
    listed.path.rename(aside := listed.path.with_name("aside"))
    await listed.settles()
    assert listed.has(EVM)
    assert "No such file" in listed.problem
    aside.rename(listed.path)
    await listed.refresh()
    assert listed.problem is None


@pytest.mark.parametrize(
    ("module", "limit"), [(formats, "MAX_ADDRESSES"), (list_file, "MAX_FILE_BYTES")]
)
async def test_a_file_past_a_limit_is_refused(listed, monkeypatch, module, limit):
    await listed.reads(EVM)
    monkeypatch.setattr(module, limit, 1)
    await listed.reads(f"{OTHER}\n{SOLANA}")
    assert listed.accounts == {EVM.lower()}
    assert listed.problem


async def test_a_typo_does_not_keep_the_other_lines_out(listed):
    await listed.reads(f"{EVM[:-1]}\n{OTHER}")
    assert listed.has(OTHER)


async def test_a_file_that_is_being_written_adds_at_once_and_removes_when_it_is_done(listed):
    await listed.reads(f"{EVM}\n{STELLAR}\n")
    with listed.path.open("w") as file:
        for line in (OTHER, SOLANA, EVM):
            print(line, file=file, flush=True)
            await listed.refresh()
            listed.now += QUIET_BEFORE_REMOVING * 0.9
            await listed.refresh()
            assert all(map(listed.has, (line, EVM, STELLAR)))
    await listed.settles()
    assert listed.accounts == {OTHER.lower(), SOLANA, EVM.lower()}


async def test_a_list_can_be_emptied_on_purpose(listed):
    await listed.reads(EVM)
    await listed.reads("# all were delisted\r\nNone\r\n")
    assert (listed.accounts, listed.problem) == (set(), None)


async def test_a_swapped_link_is_followed_though_size_and_time_are_the_same(listed, tmp_path):
    """As the kubelet updates a ConfigMap's volume."""
    listed.path.symlink_to("..data/list")
    for address in (EVM, OTHER):
        (folder := tmp_path / address).mkdir()
        publish(folder / "list", address)
        os.utime(folder / "list", (1, 1))
        (tmp_path / "..new").symlink_to(folder)
        (tmp_path / "..new").replace(tmp_path / "..data")
        await listed.settles()
        assert listed.accounts == {address.lower()}


async def test_a_list_is_stale_by_its_file_or_its_edition(listed):
    await listed.reads(EVM)
    assert listed.why_stale() is None
    listed.now += timedelta(days=1)
    await listed.reads("")
    assert "last written" in listed.why_stale()
    assert listed.has(EVM)

    listed.now = datetime.now(UTC)
    await listed.reads(sdn_xml([(ETH, EVM)], published=f"{listed.now:%m/%d/%Y}"))
    assert listed.why_stale() is None
    await listed.reads(sdn_xml([(ETH, EVM)], published="03/21/2025"))
    assert "edition of 2025-03-21" in listed.why_stale()


async def test_a_process_that_does_not_read_the_list_knows_only_its_age(tmp_path):
    options, now = Screening(list_file=str(tmp_path / "list")), wall_clock()
    assert "cannot read it" in (await list_status(options, None, now)).problem
    publish(tmp_path / "list", EVM)
    fresh, stale = [await list_status(options, None, now + timedelta(days=n)) for n in (1, 3)]
    assert (fresh.problem, fresh.why_stale, fresh.addresses) == (None, None, None)
    assert "last written" in stale.why_stale
