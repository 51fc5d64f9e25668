import json
import runpy
import tomllib

import pytest
import yaml

from tests.ecosystem.deployment.programs import CHART, EXAMPLE, ROOT, run
from tests.support.world import BASE, NETWORKS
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


def test_the_schema_knows_every_setting():
    document = runpy.run_path(ROOT / "helm/schema.py")["document"]()
    written = (CHART / "values.schema.json").read_text()
    assert json.loads(written) == json.loads(document), "run `.venv/bin/python helm/schema.py`"


def test_the_example_serves_the_four_testnets(objects):
    assert settings_in(objects).networks.keys() == set(NETWORKS)
    assert len(objects["Deployment"]) == 4 + 3 * len(NETWORKS)
    assert objects["PodDisruptionBudget"].keys() == objects["Deployment"].keys()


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
    assert list(objects["HorizontalPodAutoscaler"]) == ["tollway-gateway"]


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
    assert settings.retries["mint"].attempts == 3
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
    assert len(objects["Deployment"]) == 16


BASE_TREASURY = example()["networks"][0]["treasuryKeySecret"]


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
        ("ingress.host", "", "ingress/host"),
    ],
)
def test_a_wrong_value_is_refused_by_name(path, value, named):
    done = template(changed({path: value}), check=False)
    assert done.returncode
    assert named in done.stderr
