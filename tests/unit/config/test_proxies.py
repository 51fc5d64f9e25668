import pytest
from yarl import URL

from tollway.config.proxies import proxies_from
from tollway.config.secrets import ConfigError

NO_PROXY = (
    ".svc, Cluster.Local,*.corp.test 10.0.0.0/8,192.168.1.7,fd00::/8,[fe80::1]:443,n.test:8545"
)


def proxy_for(url, **environment):
    proxy = proxies_from(environment).for_url(URL(url))
    return proxy and str(proxy.url)


@pytest.mark.parametrize(
    "host",
    [
        *("a.b.svc", "cluster.local", "a.CLUSTER.local.", "x.corp.test", "n.test:8545"),
        *("10.9.8.7", "192.168.1.7", "[fd00::5]", "[fe80::1]", "[::ffff:10.0.0.1]"),
        *("localhost", "app.localhost", "127.0.0.9", "[::1]", "0.0.0.0"),
    ],
)
def test_what_no_proxy_names_and_loopback_are_reached_directly(host):
    assert proxy_for(f"https://{host}/", HTTPS_PROXY="p:3128", NO_PROXY=NO_PROXY) is None


@pytest.mark.parametrize(
    "host", ["notsvc", "svc.test", "mycluster.local", "n.test", "11.0.0.1", "192.168.1.70"]
)
def test_all_else_goes_through_the_proxy(host):
    assert proxy_for(f"https://{host}/", HTTPS_PROXY="p:3128", no_proxy=NO_PROXY) == "http://p:3128"
    assert proxy_for(f"https://{host}/", HTTPS_PROXY="p:3128", NO_PROXY="*") is None


def test_each_scheme_has_its_variable_and_lower_case_comes_first():
    environment = {"https_proxy": "HTTPS://a/", "HTTPS_PROXY": "b", "http_proxy": " "}
    assert proxy_for("https://n.test", **environment) == "https://a"
    assert proxy_for("http://n.test", **environment) is None
    assert proxy_for("http://n.test", **environment, HTTP_PROXY="http://c:1") == "http://c:1"


@pytest.mark.parametrize("password", ["a/b@c#", "a%2Fb%40c%23"])
def test_a_password_may_be_encoded_or_pasted(password):
    proxy = proxies_from({"HTTPS_PROXY": f"http://u:{password}@p:3128"}).by_scheme["https"]
    assert (str(proxy.url), *proxy.headers.values()) == ("http://p:3128", "Basic dTphL2JAYyM=")


@pytest.mark.parametrize(
    "text", ["socks5://u:hunter2@p:1", "http://u:hunter2", "u:hunter2@p:99999", "u:hunter2@[:.]"]
)
def test_a_mistake_is_named_and_never_quoted(text):
    with pytest.raises(ConfigError, match=r"^HTTPS_PROXY: ") as raised:
        proxies_from({"HTTPS_PROXY": text})
    assert "hunter2" not in str(raised.value)
