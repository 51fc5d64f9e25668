import json
import runpy
import tomllib

import pytest
import yaml

from tests.ecosystem.deployment.programs import CHART, CLOUD_EXAMPLE, EXAMPLE, ROOT, run
from tests.support.world import BASE, NETWORKS, SOLANA
from tollway.bus.streams import all_queues
from tollway.config.load import settings_from


def example():
    return yaml.safe_load(EXAMPLE.read_text())


def changed(changes):
    """The example, with the values at these dotted paths replaced."""
    values = example()
    for path, value in changes.items():
        *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
        node = values
        for key in parents:
            node = node[key] if isinstance(key, int) else node.setdefault(key, {})
        node[last] = value
        if value is None:
            del node[last]
    return values


def template(values, release="tollway", check=True):
    return run("helm", "template", release, CHART, "-f-", input=json.dumps(values), check=check)


def render(values, release="tollway"):
    kinds = {}
    for item in filter(None, yaml.safe_load_all(template(values, release).stdout)):
        kinds.setdefault(item["kind"], {})[item["metadata"]["name"]] = item
    return kinds


def settings_in(objects):
    return settings_from(tomllib.loads(objects["ConfigMap"]["tollway"]["data"]["tollway.toml"]))


@pytest.fixture(scope="module")
def objects():
    return render(example())


def test_helm_lint_passes():
    run("helm", "lint", CHART)
    run("helm", "lint", "--strict", CHART, "--values", EXAMPLE)
    run("helm", "lint", "--strict", CHART, "--values", EXAMPLE, "--values", CLOUD_EXAMPLE)


def test_the_schema_knows_every_setting():
    document = runpy.run_path(ROOT / "helm/schema.py")["document"]()
    written = (CHART / "values.schema.json").read_text()
    assert json.loads(written) == json.loads(document), "run `.venv/bin/python helm/schema.py`"


def test_the_example_serves_the_four_testnets(objects):
    assert settings_in(objects).networks.keys() == set(NETWORKS)
    assert len(objects["Deployment"]) == 6 + 3 * len(NETWORKS)
    assert objects["Deployment"].keys() - objects["PodDisruptionBudget"] == {"tollway-operator"}
    assert objects["Deployment"]["tollway-operator"]["spec"]["replicas"] == 0


def test_every_queue_scales_the_one_deployment_that_reads_it(objects):
    readers = {"pull": "puller", "mint": "minter", "attestation": "attestation-poller"}
    readers |= dict.fromkeys(("transfer", "burn", "refund"), "burner")
    readers |= {"record": "recorder", "coordinator": "coordinator"}
    watched = []
    for scaler in objects["ScaledObject"].values():
        deployment = objects["Deployment"][scaler["spec"]["scaleTargetRef"]["name"]]
        _, service, *option = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        assert "replicas" not in deployment["spec"]
        assert scaler["spec"]["minReplicaCount"] >= 1
        for trigger in (trigger["metadata"] for trigger in scaler["spec"]["triggers"]):
            step, _, network = trigger["consumer"].partition("_")
            assert readers[step] == service
            assert option in ([], ["--network", network])
            assert all(isinstance(value, str) for value in trigger.values())
            watched.append((trigger["stream"], trigger["consumer"]))

    assert sorted(watched) == sorted((q.stream, q.name) for q in all_queues(settings_in(objects)))
    assert list(objects["HorizontalPodAutoscaler"]) == ["tollway-gateway", "tollway-admin"]


def test_a_burner_can_reach_every_destination_and_a_minter_only_its_own(objects):
    def nodes_of(name):
        volumes = objects["Deployment"][name]["spec"]["template"]["spec"]["volumes"]
        return json.dumps(volumes).count('"tollway-rpc"')

    assert nodes_of("tollway-burner-base-sepolia") == len(NETWORKS)
    assert nodes_of("tollway-minter-base-sepolia") == 1


def test_only_the_seller_api_is_open(objects):
    [rule] = objects["Ingress"]["tollway"]["spec"]["rules"]
    [path] = rule["http"]["paths"]
    service = objects["Service"][path["backend"]["service"]["name"]]
    assert [port["targetPort"] for port in service["spec"]["ports"]] == ["seller"]

    def open_ports(objects):
        rules = [
            r for p in objects["NetworkPolicy"].values() for r in p["spec"].get("ingress") or ()
        ]
        return {
            port["port"]: rule.get("from", "anyone") for rule in rules for port in rule["ports"]
        }

    assert open_ports(objects) == {8402: "anyone", 9402: [{"namespaceSelector": {}}]}
    closed = {"sellerFrom": [], "metricsFrom": []}
    assert open_ports(render(changed({"networkPolicy": closed}))) == {}


def test_any_setting_arrives_as_it_was_written():
    route = {"from": BASE, "to": "stellar:testnet", "payout": 10_000_000}
    alice = {"name": "alice", "secret": {"name": "alice", "key": "token"}, "readOnly": True}
    objects = render(
        changed(
            {
                "settings.fees": {"pull": 0, "routes": [route]},
                "settings.retries.mint.attempts": 3,
                "settings.gateway.publicUrl": 'https://a.example/"{{ x }}"\n#',
                "settings.nats.ackWaitSeconds": 1.5,
                "settings.ops.drainSeconds": 60,
                "settings.ops.logLevel": "DEBUG",
                "admin.tokens": [alice],
                "networks.0.settings": {
                    "finalDepth": 12,
                    "mempool": False,
                    "maxFeePerGasWei": 5_000_000_000_001,
                },
                "networks.0.services": {"puller": {"replicas": 0}},
                "autoscaling.mode": "none",
            }
        )
    )
    settings = settings_in(objects)
    base = settings.networks[BASE]

    assert (base.final_depth, base.mempool) == (12, False)
    assert base.max_fee_per_gas_wei == 5_000_000_000_001
    assert (settings.fees.pull, settings.fees.routes[0].payout) == (0, 10_000_000)
    assert (settings.retries["mint"].attempts, settings.ops.log_level) == (3, "debug")
    assert settings.gateway.public_url == 'https://a.example/"{{ x }}"\n#'
    assert [(t.name, t.read_only) for t in settings.gateway.admin_tokens] == [("alice", True)]
    assert (settings.nats.ack_wait_seconds, settings.nats.replicas) == (1.5, 3)
    puller = objects["Deployment"]["tollway-puller-base-sepolia"]["spec"]
    assert puller["replicas"] == 0
    assert puller["template"]["spec"]["terminationGracePeriodSeconds"] > 60 + 5
    assert objects["Deployment"]["tollway-minter-base-sepolia"]["spec"]["replicas"] == 2


def test_a_long_release_name_leaves_room_for_kedas_own():
    objects = render(changed({"networks.2.alias": None}), release="r" * 53)
    assert max(len(f"keda-hpa-{name}") for name in objects["ScaledObject"]) <= 63
    assert len(objects["Deployment"]) == 18


def pods_of(objects):
    return {
        name.removeprefix("tollway-"): item["spec"]["template"]
        for name, item in (objects["Deployment"] | objects["Job"]).items()
    }


def test_every_pod_takes_the_operators_containers_volumes_and_identity():
    socket = {"name": "socket", "mountPath": "/run/database"}
    writable = {"readOnlyRootFilesystem": False}
    own = {
        "initContainers": [{"name": "fetch", "image": "fetch", "securityContext": writable}],
        "sidecars": [{"name": "proxy", "image": "proxy", "volumeMounts": [socket]}],
        "extraContainers": [{"name": "logs", "image": "logs", "args": ["{{ x }}\n#"]}],
        "volumes": [{"name": "socket", "emptyDir": {}}],
        "volumeMounts": [socket],
        "podLabels": {"azure.workload.identity/use": "true"},
    }
    burner = {"serviceAccountName": "signer", "automountServiceAccountToken": True}
    changes = {"services.defaults": own, "networks.0.services": {"burner": burner}}
    objects = render(changed(changes | {"serviceAccount.create": True}))

    accounts = {}
    for name, pod in pods_of(objects).items():
        spec = pod["spec"]
        (fetch, proxy), (ours, *others) = spec["initContainers"], spec["containers"]
        assert fetch == own["initContainers"][0]
        restricted = {"securityContext": ours["securityContext"]}
        assert proxy == own["sidecars"][0] | restricted | {"restartPolicy": "Always"}
        assert others == ([] if name == "migrate" else [own["extraContainers"][0] | restricted])
        assert (ours["volumeMounts"][-1], spec["volumes"][-1]) == (socket, own["volumes"][0])
        assert pod["metadata"]["labels"]["azure.workload.identity/use"] == "true"
        accounts[name] = (spec["serviceAccountName"], spec["automountServiceAccountToken"])
    assert accounts.pop("burner-base-sepolia") == ("signer", True)
    assert accounts.pop("migrate") == ("tollway-migrate", False)
    assert set(accounts.values()) == {("tollway", False)}
    [metric] = objects["HorizontalPodAutoscaler"]["tollway-gateway"]["spec"]["metrics"]
    assert metric["containerResource"]["container"] == "gateway"


def test_pods_get_the_proxy_and_the_authority_and_may_reach_the_proxy(objects):
    url, ca = ({"name": "way-out", "key": key} for key in ("url", "ca.crt"))
    database, proxy = ([{"podSelector": {"matchLabels": {"app": app}}}] for app in ("db", "proxy"))
    changes = {
        "outbound": {"proxyUrlSecret": url, "caSecret": ca, "noProxy": [".svc", "10.0.0.0/8"]},
        "networkPolicy": {"egress": [{"to": database}], "proxyTo": proxy},
        "services.recorder.env": {"HTTP_PROXY": {"configMapKeyRef": url}},
    }
    proxied = render(changed(changes))

    folder, _, file = settings_in(proxied).outbound.ca_file.rpartition("/")
    for name, pod in pods_of(proxied).items():
        [container] = pod["spec"]["containers"]
        env = {e["name"]: e.get("value") or e["valueFrom"] for e in container["env"]}
        assert (env["HTTPS_PROXY"], env["NO_PROXY"]) == ({"secretKeyRef": url}, ".svc,10.0.0.0/8")
        assert env["HTTP_PROXY"] == {
            "configMapKeyRef" if name == "recorder" else "secretKeyRef": url
        }
        assert container["volumeMounts"][1]["mountPath"] == folder
        source = {"secret": {"name": "way-out", "items": [{"key": "ca.crt", "path": file}]}}
        assert source in pod["spec"]["volumes"][1]["projected"]["sources"]
    for name in ("tollway", "tollway-migrate"):
        dns, *rules = proxied["NetworkPolicy"][name]["spec"]["egress"]
        assert (dns["ports"][0]["port"], rules) == (53, [{"to": database}, {"to": proxy}])
    assert "PROXY" not in json.dumps(pods_of(objects))
    assert "ServiceAccount" not in objects

    del changes["networkPolicy"]["proxyTo"]
    assert "networkPolicy.proxyTo" in template(changed(changes), check=False).stderr


def mounting(objects, name, key):
    """The pods that mount this key of a Secret."""
    return {
        pod
        for pod, template in pods_of(objects).items()
        for source in template["spec"]["volumes"][1]["projected"]["sources"]
        if source["secret"]["name"] == name and source["secret"]["items"][0]["key"] == key
    }


def selected_by(objects, selector):
    pods = pods_of(objects).items()
    return {name for name, pod in pods if selector.items() <= pod["metadata"]["labels"].items()}


def settings_of(objects, pod):
    [container] = pods_of(objects)[pod]["spec"]["containers"]
    table = tomllib.loads(objects["ConfigMap"]["tollway"]["data"]["tollway.toml"])
    return settings_from(table, {each["name"]: each.get("value") for each in container["env"]})


def test_the_pod_that_faces_the_internet_has_no_admin_token_port_or_role():
    peers = [{"podSelector": {"matchLabels": {"app": "back-office"}}}]
    objects = render(changed({"networkPolicy.adminFrom": peers}))

    assert mounting(objects, "tollway-admin", "token") == {"admin"}
    assert mounting(objects, "tollway-database", "url") == {"migrate"}
    for role, pod in (("seller", "gateway"), ("admin", "admin"), ("operator", "operator")):
        assert mounting(objects, "tollway-database-roles", role) == {pod, "migrate"}
    for service, policy, pod, port in (
        ("tollway", "tollway-gateway", "gateway", 8402),
        ("tollway-admin", "tollway-admin", "admin", 8403),
    ):
        rules = objects["NetworkPolicy"][policy]["spec"]
        assert selected_by(objects, objects["Service"][service]["spec"]["selector"]) == {pod}
        assert selected_by(objects, rules["podSelector"]["matchLabels"]) == {pod}
        assert [rule["ports"] for rule in rules["ingress"]] == [[{"port": port}]]


RELEASED = dict.fromkeys(("database.roles", "admin", "webhooks"))


def test_a_releases_values_keep_one_gateway_and_one_login():
    objects = render(changed(RELEASED))
    [gateway] = pods_of(objects)["gateway"]["spec"]["containers"]

    assert (gateway["args"], len(gateway["ports"])) == (["run", "gateway"], 3)
    assert mounting(objects, "tollway-database", "url") == pods_of(objects).keys()
    assert selected_by(objects, objects["Service"]["tollway-admin"]["spec"]["selector"]) == {
        "gateway"
    }
    assert len(objects["Deployment"]) == 16
    assert not settings_in(objects).roles.enabled


def test_only_a_networks_burner_has_its_other_treasuries_keys_and_its_event_seed():
    old, seed = ({"name": "more", "key": key} for key in ("old", "seed"))
    in_vault, gas = "vault:transit/next", ["vault:transit/gas-1", "vault:transit/gas-2"]
    others = [
        {"address": "0x" + "5" * 40, "keySecret": old},
        {"address": "0x" + "6" * 40, "key": in_vault},
    ]
    changes = {
        "networks.0.otherTreasuries": others,
        "networks.0.treasuryKeySecret": None,
        "networks.0.treasuryKey": "vault:transit/treasury",
        "networks.0.gasKeysSecret": None,
        "networks.0.gasKeys": gas,
        "networks.2.eventSeedSecret": seed,
    }
    objects, burner = render(changed(changes)), "burner-base-sepolia"

    assert mounting(objects, "more", "old") == {burner}
    assert mounting(objects, "more", "seed") == {"burner-solana-devnet"}
    pods = {name: json.dumps(pod) for name, pod in pods_of(objects).items()}
    for reference in (in_vault, "vault:transit/treasury"):
        assert {name for name, pod in pods.items() if reference in pod} == {burner}
    base = settings_of(objects, burner).networks[BASE]
    by_file, by_variable = (other.key for other in base.other_treasuries)
    assert base.treasury_key == "vault:transit/treasury"
    assert f'"path": "{by_file.rpartition("/")[2]}"' in pods[burner]
    assert f'"name": "{by_variable.removeprefix("env:")}", "value": "{in_vault}"' in pods[burner]
    assert settings_of(objects, "puller-base-sepolia").networks[BASE].gas_keys == ",".join(gas)
    assert settings_of(objects, "burner-solana-devnet").networks[SOLANA].event_seed


def test_only_a_networks_puller_has_its_authorizer_keys_and_the_way_to_their_signer():
    remote, puller = ["awskms:alias/new", "awskms:alias/old"], "puller-base-sepolia"
    to_signer = [{"to": [{"ipBlock": {"cidr": "198.51.100.0/24"}}]}]
    changes = {
        "networks.0.authorizerKeys": remote,
        "networks.2.treasuryKeySecret": None,
        "networks.2.treasuryKey": "vault:transit/treasury",
        "networks.3.gasKeys": ["vault:transit/gas"],
        "networkPolicy": {"egress": [{"ports": [{"port": 5432}]}], "signerEgress": to_signer},
    }
    objects = render(changed(changes))

    for alias in ("base-sepolia", "arbitrum-sepolia"):
        assert mounting(objects, f"tollway-{alias}-authorizer", "keys") == {f"puller-{alias}"}
    pods = {name: json.dumps(pod) for name, pod in pods_of(objects).items()}
    assert {name for name, pod in pods.items() if remote[0] in pod} == {puller}
    by_variable, by_file = settings_in(objects).networks[BASE].authorizer_keys.split(",")
    variable = {"name": by_variable.removeprefix("env:"), "value": ",".join(remote)}
    assert json.dumps(variable) in pods[puller]
    path = f'"path": "{by_file.rpartition("/")[2]}"'
    assert {name for name, pod in pods.items() if path in pod} == {puller}

    policies = (policy["spec"] for policy in objects["NetworkPolicy"].values())
    allowed = [p["podSelector"]["matchLabels"] for p in policies if p.get("egress") == to_signer]
    on_stellar = {name for name in pods if "stellar" in name}
    reaching = set().union(*(selected_by(objects, selector) for selector in allowed))
    assert reaching == {puller, "burner-solana-devnet", *on_stellar}


def test_values_without_channels_get_nothing_of_them():
    fields = ("authorizerKeysSecret", "settings")
    values = changed({f"networks.{n}.{field}": None for n in (0, 1) for field in fields})
    values["networkPolicy"] = {"signerEgress": None}
    assert "authorizer" not in template(values).stdout.lower()


@pytest.mark.parametrize(
    ("service", "key"),
    [
        ("burner", {"networks.0.treasuryKeySecret": None, "networks.0.treasuryKey": "awskms:a"}),
        ("puller", {"networks.0.authorizerKeys": ["gcpkms:a"]}),
    ],
)
def test_a_clouds_key_is_refused_while_every_pod_shares_its_holders_identity(service, key):
    changes = key | {"serviceAccount": {"create": True, "annotations": {"role": "a"}}}
    assert f"{service}.serviceAccountName" in template(changed(changes), check=False).stderr
    render(changed(changes | {f"networks.0.services.{service}.serviceAccountName": "signer"}))


def test_gateways_and_burners_get_the_screening_list_and_token():
    screening = {
        "list": {"volume": {"configMap": {"name": "sanctions"}}, "file": "list.txt"},
        "hookTokenSecret": {"name": "vendor", "key": "token"},
    }
    hook = {"settings.screening.hookUrl": "https://screening.example/check"}
    objects = render(changed({"screening": screening, **hook}))

    screeners = {name for name in pods_of(objects) if name.startswith(("gateway", "burner"))}
    assert mounting(objects, "vendor", "token") == screeners
    for name in screeners:
        spec, settings = pods_of(objects)[name]["spec"], settings_of(objects, name).screening
        assert spec["volumes"][2]["configMap"] == {"name": "sanctions"}
        folder = spec["containers"][0]["volumeMounts"][2]["mountPath"]
        assert (settings.list_file, bool(settings.hook_token)) == (f"{folder}/list.txt", True)


def test_only_the_recorder_and_the_operator_get_the_price_feeds_token():
    token = {"feedTokenSecret": {"name": "feed", "key": "token"}}
    feed = {"settings.prices.feedUrl": "https://feed.example", "settings.prices.feedTolerance": 2.5}
    objects = render(changed({"prices": token, **feed}))

    assert mounting(objects, "feed", "token") == {"recorder", "operator"}
    settings = settings_of(objects, "recorder")
    assert (settings.fees.follow_cost, bool(settings.prices.feed_token)) == (True, True)
    assert settings.prices.stated["stellar"] == 250_000


def test_an_upgrade_that_reuses_a_releases_values_lacks_the_newer_ones():
    lists = dict.fromkeys(("initContainers", "sidecars", "extraContainers"))
    values = changed(RELEASED) | dict.fromkeys(
        ("outbound", "serviceAccount", "webhooks", "screening", "prices")
    )
    values["database"]["roles"], values["admin"] = None, {"separate": None}
    values["services"] |= {"admin": None, "operator": None}
    values["services"]["defaults"] |= lists | {"automountServiceAccountToken": None}
    assert render(values) == render(changed(RELEASED))


BASE_TREASURY = example()["networks"][0]["treasuryKeySecret"]
BASE_GAS = example()["networks"][0]["gasKeysSecret"]
OTHER = {"address": "0x" + "5" * 40, "keySecret": BASE_TREASURY}


@pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        ("networks", [], "networks"),
        ("networks.0.id", "eip155:85432", "networks/0/id"),
        ("networks.1.id", BASE, "networks[1].id"),
        ("networks.1.alias", "base-sepolia", "networks[1].alias"),
        ("networks.0.treasury", 0x1111, "networks/0/treasury"),
        ("networks.3.gasAddresses", ["0x" + "1" * 40], "networks/3/gasAddresses"),
        ("networks.0.treasuryKeySecret", "0x" + "1" * 64, "networks/0/treasuryKeySecret"),
        ("networks.0.gasKeysSecret", BASE_TREASURY, "networks[0].treasuryKeySecret"),
        ("networks.1.treasuryKeySecret", BASE_TREASURY, "networks[1].treasuryKeySecret"),
        ("networks.0.treasuryKeySecret", None, "networks[0].treasuryKeySecret"),
        ("networks.0.treasuryKey", "vault:transit/both", "networks[0].treasuryKeySecret"),
        ("networks.0.treasuryKey", "0x" + "1" * 64, "networks/0/treasuryKey"),
        ("networks.0.gasKeys", ["pkcs11:object=a?pin-value=1"], "networks/0/gasKeys"),
        ("networks.0.eventSeedSecret", {"name": "a", "key": "b"}, "only Solana"),
        ("networks.1.otherTreasuries", [OTHER], "networks[1].otherTreasuries[0].keySecret"),
        ("networks.0.authorizerKeysSecret", None, "since settings.schemes has batch-settlement"),
        ("networks.0.authorizerKeysSecret", BASE_GAS, "minter-base-sepolia would mount it too"),
        ("networks.0.authorizerKeys", ["0x" + "1" * 64], "networks/0/authorizerKeys"),
        ("networks.2.authorizerKeysSecret", {"name": "a", "key": "b"}, "only EVM"),
        ("networks.0.settings.authorizerKeys", "env:KEY", "authorizerKeys"),
        ("networkPolicy.signerEgress", [{}], "expected networkPolicy.egress"),
        ("networks.0.settings.treasuryKey", "env:KEY", "treasuryKey"),
        ("networks.0.settings.finalDepth", "deep", "networks/0/settings/finalDepth"),
        ("networks.0.rpcUrlSecrets", [], "rpcUrls"),
        ("nats.urls", ["nats://user:password@nats:4222"], "nats/urls"),
        ("nats.urls", [], "nats.urls"),
        ("database.caSecret", None, "database.caSecret"),
        ("settings.fees.platformBps", 9000, "settings/fees/platformBps"),
        ("settings.fees.platformBsp", 1, "platformBsp"),
        ("services.puller.replicas", 7, "maxReplicas"),
        ("autoscaling.keda.monitoringEndpoint", "", "monitoringEndpoint"),
        ("outbound.proxyUrl", "http://user:password@proxy:3128", "outbound/proxyUrl"),
        ("outbound.proxyUrl", "proxy:3128", "outbound/proxyUrl"),
        ("outbound", dict.fromkeys(("caSecret", "caConfigMap"), BASE_TREASURY), "not both"),
        ("outbound.caSecret", BASE_TREASURY, "networks[0].treasuryKeySecret"),
        ("serviceAccount.annotations", {"role": "a"}, "serviceAccount.create"),
        ("services.defaults.sidecars", [{"name": "proxy"}], "services/defaults/sidecars/0"),
        ("services.migrate.extraContainers", [{"name": "a", "image": "a"}], "never complete"),
        ("ingress.host", "", "ingress/host"),
    ],
)
def test_a_wrong_value_is_refused_by_name(path, value, named):
    done = template(changed({path: value}), check=False)
    assert done.returncode
    assert named in done.stderr
