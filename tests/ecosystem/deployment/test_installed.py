"""The chart, installed on a real API server, with its pods run against the local chains."""

import asyncio
import json
import re
from dataclasses import dataclass

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.ecosystem.deployment.cluster import open_cluster
from tests.ecosystem.deployment.kubelet import Kubelet, complete
from tests.ecosystem.deployment.programs import CHART, CLOUD_EXAMPLE, EXAMPLE
from tests.ecosystem.deployment.servers import (
    issue_certificates,
    offer_tls_on_postgres,
    start_secure_nats,
)
from tests.support.world import BASE, QUICK, STELLAR, World, open_world, until
from tollway.config.secrets import reveal
from tollway.devnet import files
from tollway.devnet.chains import process_name

ALIASES = {BASE: "base", STELLAR: "stellar"}
WEBHOOK_KEY = "the key of the webhook secrets, 32 or more characters"
AUTHORIZER_KEY = "0x" + "a7" * 32


@dataclass
class Installation:
    world: World
    pods: dict

    async def scrape(self, *names):
        """Every sample of these pods, or of all."""
        samples = []
        for name in names or self.pods.keys() - {"operator"}:
            url = f"http://{self.pods[name].addresses['ops']}/metrics"
            async with self.world.http.get(url) as response:
                for family in text_string_to_metric_families(await response.text()):
                    samples += family.samples
        return samples

    async def check(self, pod, *options, **env):
        status, out = await self.pods[pod].exec("check", "--json", *options, **env)
        return status, {finding["check"]: finding for finding in json.loads(out)["checks"]}


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    async with open_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
async def installed(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    async with open_world(folder, networks=list(ALIASES), services=()) as world:
        namespace = await cluster.namespace("installed")
        kubelet = Kubelet(namespace, world.stack)
        values = await values_for(world, namespace)
        await asyncio.gather(namespace.helm("install", values=values), kubelet.run_hook())
        await kubelet.run_deployments()
        yield Installation(world, {n.removeprefix("tollway-"): p for n, p in kubelet.pods.items()})


async def values_for(world, namespace):
    """Makes the Secrets too."""
    stack, tls = world.stack, issue_certificates(world.stack.dir)
    nats_url, credentials = await start_secure_nats(stack.supervisor, stack.http, tls)
    await offer_tls_on_postgres(world, tls)
    client = {"tls.crt": tls.certificate.read_text(), "tls.key": tls.key.read_text()}
    await namespace.secret("client", **client)
    url, creds, ca, token = await namespace.secret(
        "shared",
        url=stack.database,
        creds=credentials,
        ca=tls.authority.read_text(),
        token=stack.admin_token,
    )
    logins = files.role_logins(stack.dir, stack.database, {})
    await namespace.secret("roles", **{k.removesuffix("Url"): reveal(v) for k, v in logins.items()})
    [webhook_key] = await namespace.secret("webhooks", key=WEBHOOK_KEY)
    authorities = {"metadata": {"name": "authorities"}, "data": {"pem": tls.authority.read_text()}}
    await namespace.call("POST", "configmaps", authorities)
    networks = []
    for id, alias in ALIASES.items():
        chain = world.chains[id]
        treasury, gas, rpc = await namespace.secret(
            alias, treasury=chain.keys.treasury, gas="\n".join(chain.keys.gas), rpc=chain.url
        )
        table = {key: value for key, value in chain.table.items() if key != "rpcUrls"}
        accounts = {key: table.pop(key) for key in ("treasury", "gasAddresses")}
        secrets = {"treasuryKeySecret": treasury, "gasKeysSecret": gas, "rpcUrlSecrets": [rpc]}
        if id == BASE:
            [authorizer] = await namespace.secret("authorizer", keys=AUTHORIZER_KEY)
            secrets["authorizerKeysSecret"] = authorizer
            table["schemes"] = ["exact", "batch-settlement"]
        networks.append({"id": id, "alias": alias, "settings": table, **accounts, **secrets})
    bus = {"urls": [nats_url], "replicas": 1, "clientCertificate": "client"}
    return {
        "database": {"urlSecret": url, "caSecret": ca, "roles": {"enabled": True, "urls": "roles"}},
        "webhooks": {"encryptionKeySecrets": [webhook_key]},
        "nats": bus | {"credentialsSecret": creds, "caSecret": ca},
        "outbound": {"caConfigMap": {"name": "authorities", "key": "pem"}},
        "admin": {"tokenSecret": token, "separate": True},
        "networks": networks,
        "settings": QUICK
        | {
            "iris": stack.config["iris"],
            "gateway": {"publicUrl": stack.gateway},
            "audit": {"periodSeconds": 5},
        },
        "services": {"defaults": {"env": {"PYTHONPROFILEIMPORTTIME": "1"}}},
    }


@pytest.fixture(scope="module")
async def paid(installed):
    """One payment each way, which takes every pod."""

    async def sell(source, destination):
        payment = await installed.world.pay(await installed.world.seller(destination), source)
        await payment.reaches("settled")
        return payment

    return await asyncio.gather(sell(BASE, STELLAR), sell(STELLAR, BASE))


async def test_the_example_installs_and_upgrades(cluster):
    namespace = await cluster.namespace("example")
    await namespace.helm("install", "--no-hooks", f"--values={EXAMPLE}")
    before = await namespace.all("deployments")
    assert len(await namespace.all("scaledobjects")) == len(before) - 3 == 15

    fewer = yaml.safe_load(EXAMPLE.read_text())["networks"][1:]
    values = {"networks": fewer, "autoscaling": {"mode": "hpa"}}
    await namespace.helm("upgrade", "--no-hooks", f"--values={EXAMPLE}", values=values)

    after = await namespace.all("deployments")
    assert before.keys() - after.keys() == {
        f"tollway-{worker}-base-sepolia" for worker in ("puller", "burner", "minter")
    }
    assert not await namespace.all("scaledobjects")
    assert (await namespace.all("horizontalpodautoscalers")).keys() == after.keys() - {
        "tollway-operator"
    }
    for name, deployment in after.items():
        template = deployment["spec"]["template"]
        assert template != before[name]["spec"]["template"], "a new configuration restarts it"
        # The namespace admits only what meets the restricted standard.
        pod = {"metadata": {"name": name}, "spec": template["spec"]}
        await namespace.call("POST", "pods?dryRun=All", pod)


async def test_the_migration_has_its_sidecar_account_and_way_out_before_all_else(cluster):
    namespace, identity = await cluster.namespace("cloud"), "iam.gke.io/gcp-service-account"

    async def release(verb, account, port):
        values = {
            "serviceAccount": {"annotations": {identity: account}},
            "networkPolicy": {"egress": [{"ports": [{"port": port}]}]},
        }
        examples = (f"--values={EXAMPLE}", f"--values={CLOUD_EXAMPLE}")
        helm = asyncio.create_task(namespace.helm(verb, *examples, values=values))

        async def hook():
            return await (helm if helm.done() else namespace.all("jobs"))

        [(name, job)] = (await until(hook, "the hook")).items()
        pod = job["spec"]["template"]["spec"]
        own = await namespace.call("GET", f"serviceaccounts/{pod['serviceAccountName']}")
        policy = await namespace.call("GET", f"networkpolicies/{name}")
        await complete(namespace, name)
        await helm

        assert own["metadata"]["annotations"][identity] == account
        assert policy["spec"]["egress"][1]["ports"][0]["port"] == port
        selected = policy["spec"]["podSelector"]["matchLabels"]
        assert selected.items() <= job["spec"]["template"]["metadata"]["labels"].items()
        deployments = (await namespace.all("deployments")).values()
        for spec in (pod, *(each["spec"]["template"]["spec"] for each in deployments)):
            assert [c["restartPolicy"] for c in spec["initContainers"]] == ["Always"]
            await namespace.call(
                "POST", "pods?dryRun=All", {"metadata": {"name": "p"}, "spec": spec}
            )
        [kept] = (await namespace.all("serviceaccounts")).values()
        assert spec["serviceAccountName"] == kept["metadata"]["name"]
        assert kept["metadata"]["annotations"][identity] == account
        return kept["metadata"]["uid"]

    # A pod's token is bound to the account's uid.
    assert await release("install", "first", 3307) == await release("upgrade", "second", 5432)


async def test_payments_settle_through_the_rendered_pods_over_tls(installed, paid):
    for payment in paid:
        assert await payment.seller.balance() == await payment.quote() > 0
    connections = await installed.world.sql(
        """SELECT ssl, usename FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
           WHERE application_name LIKE 'tollway-%'"""
    )
    assert {row["ssl"] for row in connections} == {True}
    services = "seller admin coordinator puller burner poller minter recorder"
    assert {row["usename"] for row in connections} == {f"tollway_{s}" for s in services.split()}


async def test_each_listener_has_its_own_pod(installed):
    seller, admin = (installed.pods[name].addresses.keys() for name in ("gateway", "admin"))
    assert (seller, admin) == ({"ops", "seller"}, {"ops", "admin"})
    status, out = await installed.pods["operator"].exec("audit", "--json")
    assert status == 0, out


async def test_only_a_networks_burner_can_read_its_treasury_key(installed, cluster):
    def holders(secret):
        def all_it_has(pod):
            texts = (path.read_text() for path in pod.root.rglob("*") if path.is_file())
            return "\n".join([*texts, *pod.env.values()])

        return {name for name, pod in installed.pods.items() if secret in all_it_has(pod)}

    base, stellar = (installed.world.chains[id].keys for id in (BASE, STELLAR))
    assert holders(base.treasury) == {"burner-base"}
    assert holders(stellar.treasury) == {"burner-stellar"}
    assert holders(base.gas[0]) == {"puller-base", "minter-base"}
    assert holders(stellar.gas[0]) == {"puller-stellar", "minter-stellar", "burner-stellar"}
    assert holders(AUTHORIZER_KEY) == {"puller-base"}
    assert holders(installed.world.stack.admin_token) == {"admin"}
    assert holders(WEBHOOK_KEY) == {"gateway", "admin", "recorder", "operator"}
    assert holders(installed.world.stack.database) == set()
    assert holders("tollway_admin:") == {"admin"}

    # Nor can a pod ask the API for it.
    for item in (await cluster.call("GET", "apis/apps/v1/deployments"))["items"]:
        assert item["spec"]["template"]["spec"]["automountServiceAccountToken"] is False
    wish = {"namespace": "installed", "verb": "get", "resource": "secrets"}
    spec = {"user": "system:serviceaccount:installed:default", "resourceAttributes": wish}
    reviews = "apis/authorization.k8s.io/v1/subjectaccessreviews"
    assert not (await cluster.call("POST", reviews, {"spec": spec}))["status"]["allowed"]


async def test_a_process_loads_only_the_sdks_of_the_networks_that_it_serves(installed, paid):
    def sdks_of(pod):
        imports = installed.world.stack.supervisor.log(pod.name).read_text()
        return set(re.findall(r"\| +(eth_abi|web3|solders|stellar_sdk)\b", imports))

    expected = {name: set() for name in ("coordinator", "attestation-poller")}
    # Each burner has asked the other network whether a wallet there can be paid.
    for name in ("gateway", "admin", "recorder", "burner-base", "burner-stellar"):
        expected[name] = {"eth_abi", "stellar_sdk"}
    for worker in ("puller", "minter"):
        expected |= {f"{worker}-base": {"eth_abi"}, f"{worker}-stellar": {"stellar_sdk"}}
    running = installed.pods.keys() - {"operator"}
    assert {name: sdks_of(installed.pods[name]) for name in running} == expected


async def test_rules_and_dashboard_name_only_what_the_services_export(installed, paid):
    groups = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    dashboard = json.loads((CHART / "files/dashboard.json").read_text())
    queries = [rule["expr"] for group in groups for rule in group["rules"]]
    queries += [t["expr"] for panel in dashboard["panels"] for t in panel.get("targets", ())]
    queries += [variable["query"] for variable in dashboard["templating"]["list"]]
    missing = set(re.findall(r"\b(?:tollway|process)_\w+", "\n".join(queries)))
    assert len(missing) > 20
    # These have no sample before their fault, which the stack's tests stage.
    missing -= {
        "tollway_route_closed",
        "tollway_rpc_refusals_total",
        "tollway_provider_disagreements",
    }
    # These need a screening list or hook, a signer, or prices, which this installation lacks.
    lacking = ("tollway_screening_", "tollway_signer_seconds", "tollway_fees_", "tollway_coin_")
    missing = {name for name in missing if not name.startswith(lacking)}

    # A counter has no sample until something has been counted.
    await installed.world.stack.stop(process_name(BASE))

    async def all_seen():
        missing.difference_update(sample.name for sample in await installed.scrape())
        return not missing

    try:
        await until(all_seen, lambda: missing)
    finally:
        await installed.world.stack.start(process_name(BASE))


async def test_the_gauges_show_where_the_money_waits(installed, paid):
    world, stack = installed.world, installed.world.stack
    await stack.stop("tollway-minter-stellar")
    at_once = await world.seller(STELLAR)
    in_batches = await world.seller(BASE, payout={"threshold": "900000000", "maxAgeSeconds": 3600})
    minting = await world.pay(at_once, BASE, 3_000_000)
    await world.pay(in_batches, BASE, 2_000_000)
    await minting.reaches("minting")
    await world.sql("INSERT INTO halts (network, tx_hash) VALUES ($1, 'unknown')", STELLAR)
    await world.sql(
        """INSERT INTO parked (service, reason, subject, message_id, body, traceparent)
           VALUES ('', '', '', '', '', '')"""
    )
    await world.sql("UPDATE iris_budget SET paused_until = now() + interval '1 hour'")
    gas = world.chains[BASE].network.gas_addresses[0]
    wei = int(await world.chains[BASE].rpc.call("eth_getBalance", [gas, "latest"]), 16)
    wanted = {
        ("tollway_owed_usdc", BASE): 2,
        ("tollway_in_flight_usdc", BASE): await minting.quote() / 10**7,
        ("tollway_in_flight_usdc", STELLAR): 0,
        ("tollway_open_sagas", STELLAR, "mint"): 1,
        ("tollway_open_sagas", BASE, "mint"): 0,
        ("tollway_queue_waiting", BASE, "mint"): 0,
        ("tollway_treasury_halted", BASE): 0,
        ("tollway_treasury_halted", STELLAR): 1,
        ("tollway_parked_messages",): 1,
    }
    above_zero = [
        ("tollway_queue_waiting", STELLAR, "mint"),
        ("tollway_oldest_saga_age_seconds", STELLAR, "mint"),
        ("tollway_iris_paused_seconds",),
        ("tollway_gas_balance", gas, BASE, "gas"),
    ]
    seen = {}

    async def shown():
        for sample in await installed.scrape("recorder"):
            seen[sample.name, *(sample.labels[k] for k in sorted(sample.labels))] = sample.value
        return {key: seen.get(key) for key in wanted} == pytest.approx(wanted) and all(
            seen.get(key, 0) > 0 for key in above_zero
        )

    try:
        await until(shown, lambda: {key: seen.get(key) for key in (*wanted, *above_zero)})
    finally:
        await world.sql("UPDATE halts SET accounted_at = now()")
        await world.sql("UPDATE iris_budget SET paused_until = now()")
        await stack.start("tollway-minter-stellar")
    assert seen["tollway_gas_balance", gas, BASE, "gas"] == pytest.approx(wei / 10**18, rel=0.01)


async def test_check_passes_in_a_pod_and_says_which_keys_it_lacks(installed):
    (status, found), (burners_status, burners) = await asyncio.gather(
        installed.check("admin"), installed.check("burner-base", "--network", BASE)
    )

    assert [f for f in (*found.values(), *burners.values()) if f["status"] == "failed"] == []
    assert (status, burners_status) == (0, 0)
    assert {name: f["status"] for name, f in found.items() if f["status"] != "ok"} == {
        "replication": "warning",
        "deny list": "warning",
        "fees": "not checked",
        f"{BASE} authorizerKeys": "not checked",
        **{f"{id} {key}": "not checked" for id in ALIASES for key in ("treasuryKey", "gasKeys")},
    }
    assert {
        "database",
        "schema",
        "streams",
        "iris",
        f"{BASE} gas",
        f"{BASE} channels",
    } <= found.keys()
    assert burners[f"{BASE} treasuryKey"]["status"] == "ok"


async def test_check_names_each_fault_and_its_cure(installed, tmp_path):
    world = installed.world
    base, stellar = world.chains[BASE], world.chains[STELLAR]
    nowhere = f"http://{world.stack.supervisor.listeners.address('nowhere')}"
    stranger = issue_certificates(tmp_path)
    on_base, on_stellar = "TOLLWAY_NETWORKS__EIP155_84532__", "TOLLWAY_NETWORKS__STELLAR_TESTNET__"
    faults = {
        "PGSSLROOTCERT": str(stranger.authority),
        "TOLLWAY_NATS__REPLICAS": "3",
        "TOLLWAY_IRIS__URL": nowhere,
        f"{on_base}RPC_URLS": f"{nowhere},{base.url}",
        f"{on_base}GAS_ADDRESSES": await base.new_wallet(),
        f"{on_base}TREASURY_KEY": "env:KEY",
        "KEY": base.genesis.buyer_keys[0],
        f"{on_stellar}PASSPHRASE": "Another network",
        f"{on_stellar}RPC_URLS": stellar.url,
    }
    unmigrated = {
        "TOLLWAY_DATABASE__URL": world.stack.database.removesuffix("tollway") + "postgres",
        "TOLLWAY_NATS__CA_FILE": str(stranger.authority),
    }
    (status, found), (_, others) = await asyncio.gather(
        installed.check("admin", **faults), installed.check("coordinator", **unmigrated)
    )

    assert status == 1
    failures = {name: f for name, f in found.items() if f["status"] == "failed"}
    assert failures.keys() == {
        *("database", "streams", "iris"),
        *(f"{BASE} treasuryKey", f"{BASE} gas", f"{STELLAR} rpcUrls[0]"),
    }
    assert all(failure["mend"] for failure in failures.values())
    assert found[f"{BASE} rpcUrls[0]"]["status"] == "warning"
    assert "tollway migrate" in others["schema"]["mend"]
    assert others["streams"]["status"] == "failed"
    for secret in (faults["KEY"].removeprefix("0x"), world.stack.database):
        assert secret not in json.dumps([found, others])
