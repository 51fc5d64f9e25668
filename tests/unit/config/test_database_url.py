import ssl
from urllib.parse import parse_qsl, quote, urlsplit

import pytest
import trustme

from tollway.config.database_url import read_database_url
from tollway.config.secrets import ConfigError

LOGIN = {"user": "u", "password": "hunter2", "dbname": "db"}
START = "postgresql://u:hunter2@h/db"


@pytest.fixture(autouse=True)
def system(tmp_path, monkeypatch):
    trustme.CA().cert_pem.write_to_path(path := tmp_path / "system.pem")
    monkeypatch.setenv(ssl.get_default_verify_paths().openssl_cafile_env, str(path))
    return str(path)


def hosts_of(text, environment=None):
    dsns = read_database_url(text, environment or {}).dsns
    return [dict(parse_qsl(urlsplit(dsn).query)) for dsn in dsns]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgres://u:hunter2@h.example:5432/db", {"host": "h.example", "port": "5432"}),
        (" PostgreSQL+asyncpg://u:hunter2@h/db?ssl=require\r\n", {"sslmode": "require"}),
        ("jdbc:postgresql://h/db?user=u&password=hunter2&sslmode=require", {"sslmode": "require"}),
        ("postgresql://u:hunter2@/db?host=/cloudsql/p:eu:i", {"host": "/cloudsql/p:eu:i"}),
        (
            "postgresql://u:hunter2@localhost/db?host=/run/pg&port=7",
            {"host": "/run/pg", "port": "7"},
        ),
        ("postgresql://u:hunter2@%2Frun%2Fpg/db", {"host": "/run/pg"}),
        ("postgresql://u:hunter2@[::1]:6432/db", {"host": "[::1]", "port": "6432"}),
        ("postgresql://u@server:hunter2@h/db", {"user": "u@server"}),
        ("postgresql://h/db?user=u@server&password=hunter2", {"user": "u@server"}),
        (f"{START}?application_name=a@b&sslmode=no-verify&", {"sslmode": "require"}),
        (f"{START}?pgbouncer=true&schema=public&connection_limit=1&supa=base-pooler.x", {}),
        (f"{START}?channel_binding=prefer&gssencmode=disable&target_session_attrs=primary", {}),
    ],
)
def test_a_url_is_read_as_its_service_means_it(text, expected):
    assert hosts_of(text) == [{"host": "h", **LOGIN, **expected}]
    assert read_database_url(text).parameters == {}


@pytest.mark.parametrize(
    "password",
    ["a/b", "a@b", "a#b?c", "a:b", "[a]", "100%", "%zz%41", "%ff", "ü 🔑", "a+b&c=d", "1/2"],
)
def test_a_password_may_be_encoded_or_pasted(password):
    for written in (password, quote(password, safe="")):
        [host] = hosts_of(f"postgresql://u:{written}@h:5432/db?sslmode=require")
        assert host == LOGIN | {
            "password": password,
            "host": "h",
            "port": "5432",
            "sslmode": "require",
        }


def test_each_host_has_its_own_port():
    for text in (
        "postgresql://a:1,b,[::1]:3/db?port=2",
        "postgresql:///db?host=a,b,[::1]&port=1,2,3",
    ):
        found = [(each["host"], each["port"]) for each in hosts_of(text)]
        assert found == [("a", "1"), ("b", "2"), ("[::1]", "3")]


def test_parameters_are_parted_from_what_is_for_a_proxy():
    options = quote(r"endpoint=ep-1 -c lock_timeout=5s --work-mem=8MB -capp.note=a\ b")
    url = read_database_url(f"{START}?options={options}&schema=pay&connect_timeout=9&keepalives=0")
    assert url.options == "endpoint=ep-1"
    assert url.numbers == {"connect_timeout": 9, "keepalives": 0}
    expected = {"lock_timeout": "5s", "work_mem": "8MB", "app.note": "a b", "search_path": '"pay"'}
    assert url.parameters == expected


@pytest.mark.parametrize(
    ("query", "environment"),
    [
        ("sslmode=require&channel_binding=require", {}),
        ("sslmode=require", {"PGCHANNELBINDING": "require"}),
        ("sslrootcert=system", {}),
        ("sslmode=verify-ca&sslrootcert=system", {}),
        ("ssl=true", {}),
        ("ssl=true", {"PGSSLMODE": "prefer"}),
        ("ssl=true&requiressl=1", {}),
        ("channelBinding=require", {}),
        ("sslmode=require&sslaccept=strict", {}),
    ],
)
def test_what_asks_for_a_proven_server_gets_its_name_verified(query, environment, system):
    [host] = hosts_of(f"{START}?{query}", environment)
    assert (host["sslmode"], host["sslrootcert"]) == ("verify-full", system)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("u:hunter2@h/db", "expected postgresql://"),
        ("mysql://u:hunter2@h/db", "expected postgresql://"),
        (f"psql '{START}'", "without quotes"),
        ("host=h password=hunter2", "expected postgresql://"),
        ("postgresql://u:hunter2/db", "expected postgresql://"),
        ("postgresql://u:hunter2@h:port/db", "expected postgresql://"),
        ("postgresql://u:hunter2@[::1/db", "expected postgresql://"),
        (f"{START}?sslmode", "expected postgresql://"),
        (f"{START}?sslmode=require?hunter2=1", "sslmode"),
        ("postgresql://u:hunter2@h:70000/db", "port"),
        ("postgresql://u:hunter2@a,,b/db", "host"),
        (f"{START}?port=1,2", "port"),
        (f"{START}?connect_timeout=hunter2", "connect_timeout"),
        (f"{START}?sslmode=verify-full&sslrootcert=/hunter2", "sslrootcert"),
        (f"{START}?sslcert=/hunter2", "sslcert"),
        (f"{START}?gssencmode=require", "gssencmode"),
        (f"{START}?require_auth=scram-sha-256", "require_auth"),
        (f"{START}?target_session_attrs=standby", "target_session_attrs"),
        (f"{START}?host=/run/pg&channel_binding=require", "channel_binding"),
    ],
)
def test_a_mistake_is_named_and_never_quoted(text, cause):
    with pytest.raises(ConfigError, match=f"^database.url: .*{cause}") as raised:
        read_database_url(text)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("query", "environment", "mode"),
    [
        ("requiressl=0", {}, "prefer"),
        ("requiressl=1", {"PGSSLMODE": "disable"}, "require"),
        ("", {"PGREQUIRESSL": "1"}, "require"),
        ("", {"PGREQUIRESSL": "1", "PGSSLMODE": "allow"}, "allow"),
        ("ssl=false", {"PGSSLMODE": "require"}, "require"),
        ("ssl=true&sslmode=require", {}, "require"),
        ("sslmode=disable", {"PGSSLMODE": "require", "PGGSSENCMODE": "prefer"}, "disable"),
        # The driver reads the service's file first, and then the variable.
        ("service=pay", {"PGSSLMODE": "prefer"}, None),
    ],
)
def test_the_url_and_the_environment_give_one_sslmode(query, environment, mode):
    [host] = hosts_of(f"{START}?{query}", environment)
    assert host.get("sslmode") == mode


@pytest.mark.parametrize(
    "variable", ["PGREQUIREAUTH", "PGGSSENCMODE", "PGREQUIREPEER", "PGSSLCERTMODE", "PGSSLCRLDIR"]
)
def test_a_protection_that_cannot_hold_is_refused_in_the_environment_too(variable):
    with pytest.raises(ConfigError, match=f"{variable}.* cannot be honoured"):
        read_database_url(START, {variable: "require"})
