"""Writes the chart's values.schema.json: `.venv/bin/python helm/schema.py`.

The parts for `settings` come from the types that the services load, so both refuse the same.
"""

import json
from pathlib import Path
from typing import Any

from msgspec import inspect
from msgspec.json import schema as json_schema

from tollway.chains.families import BY_NAMESPACE, known_networks
from tollway.cli.run import SERVICES
from tollway.config.roles import Role
from tollway.config.settings import Settings
from tollway.messages.steps import Step
from tollway.saga.retries import RetryPolicy

Schema = dict[str, Any]

TARGET = Path(__file__).parent / "tollway/values.schema.json"

# Settings that the chart writes itself, from values of its own.
CHARTS_OWN = {
    "database": {"url"},
    "nats": {"urls", "replicas", "credentialsFile", "caFile", "certFile", "keyFile"},
    "gateway": {"listen", "adminListen", "adminToken", "adminTokens"},
    "ops": {"listen"},
    "roles": {"enabled", *(f"{role}Url" for role in Role)},
    "webhooks": {"encryptionKeys"},
    "networks": {
        *("id", "rpcUrls", "treasury", "treasuryKey", "gasAddresses", "gasKeys"),
        *("otherTreasuries", "eventSeed", "authorizerKeys"),
    },
}
ADDRESSES = {
    "eip155": "^0x[0-9a-fA-F]{40}$",
    "solana": "^[1-9A-HJ-NP-Za-km-z]{32,44}$",
    "stellar": "^G[A-Z2-7]{55}$",
}


def table(*required: str, **properties: Schema) -> Schema:
    closed = {"type": "object", "additionalProperties": False, "properties": properties}
    return closed | ({"required": list(required)} if required else {})


def text(pattern: str) -> Schema:
    return {"type": "string", "pattern": pattern}


def many(items: Schema, **bounds: int) -> Schema:
    return {"type": "array", "items": items, **bounds}


def count(least: int = 1, **bounds: int) -> Schema:
    return {"type": "integer", "minimum": least, **bounds}


def one_of(*choices: str) -> Schema:
    return {"enum": list(choices)}


def having(**properties: Schema) -> Schema:
    return {"required": list(properties), "properties": properties}


TEXT, FLAG, OBJECT = {"type": "string"}, {"type": "boolean"}, {"type": "object"}
FILLED, OBJECTS = {"type": "string", "minLength": 1}, many(OBJECT)
LABELS = OBJECT | {"additionalProperties": TEXT}
CONTAINERS = many(OBJECT | having(name=FILLED, image=FILLED))
# A key that stays in a signer. One that holds a PIN belongs in a Secret.
IN_A_SIGNER = text(r"^(pkcs11|awskms|gcpkms|vault):[^\s,]+$") | {"not": text("pin-value=")}
SECRET, SERVICE = {"$ref": "#/definitions/secret"}, {"$ref": "#/definitions/service"}


def spellings(word: Any) -> list[Any]:
    """The services read a word in any case. These are the ones in which people write it."""
    return [word, word.capitalize(), word.upper()] if isinstance(word, str) else [word]


def section(kind: Any, without: set[str] | frozenset[str] = frozenset()) -> Schema:
    """Every key is optional, since the services have a default or the table of networks has."""
    shape = inspect.type_info(kind)
    assert isinstance(shape, inspect.StructType)
    document = json_schema(kind)

    def inlined(node: Any) -> Any:
        if isinstance(node, list):
            return [inlined(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inlined(document["$defs"][node["$ref"].rpartition("/")[2]])
        if isinstance(node.get("enum"), list):
            return one_of(*dict.fromkeys(s for word in node["enum"] for s in spellings(word)))
        notes = ("default", "title", "description") if "type" in node or "anyOf" in node else ()
        return {key: inlined(value) for key, value in node.items() if key not in notes}

    properties = document["$defs"][kind.__name__]["properties"]
    names = (field.encode_name for field in shape.fields)
    return table(**{name: inlined(properties[name]) for name in names if name not in without})


def settings() -> Schema:
    shape = inspect.type_info(Settings)
    assert isinstance(shape, inspect.StructType)
    sections = {
        field.encode_name: section(field.type.cls, CHARTS_OWN.get(field.encode_name, set()))
        for field in shape.fields
        if isinstance(field.type, inspect.StructType)
    }
    retry = {"$ref": "#/definitions/retry"}
    return table(**sections, retries=table(**{step.value: retry for step in Step}))


def network() -> Schema:
    families = [
        {
            "if": having(id=text(f"^{namespace}:")),
            "then": {
                "properties": {
                    "treasury": text(ADDRESSES[namespace]),
                    "gasAddresses": many(text(ADDRESSES[namespace])),
                    "otherTreasuries": many(
                        {"properties": {"address": text(ADDRESSES[namespace])}}
                    ),
                    "settings": section(kind, CHARTS_OWN["networks"]),
                }
            },
        }
        for namespace, kind in BY_NAMESPACE.items()
    ]
    known_or_described = {
        "if": having(settings={"required": ["usdc"]}),
        "else": {"properties": {"id": one_of(*known_networks())}},
    }
    has_a_node = {
        "if": having(rpcUrlSecrets={"minItems": 1}),
        "else": having(rpcUrls={"minItems": 1}),
    }
    return table(
        *("id", "treasury", "gasAddresses"),
        id=text(f"^({'|'.join(BY_NAMESPACE)}):[-_a-zA-Z0-9]{{1,32}}$"),
        alias=text("^[a-z0-9]([-a-z0-9]{0,14}[a-z0-9])?$"),
        rpcUrls=many(text(r"^https?://[^\s@]+$")),
        rpcUrlSecrets=many(SECRET),
        treasury=TEXT,
        treasuryKeySecret=SECRET,
        gasAddresses=many(TEXT, minItems=1),
        gasKeysSecret=SECRET,
        treasuryKey=IN_A_SIGNER,
        gasKeys=many(IN_A_SIGNER),
        otherTreasuries=many(table("address", address=TEXT, keySecret=SECRET, key=IN_A_SIGNER)),
        eventSeedSecret=SECRET,
        authorizerKeysSecret=SECRET,
        authorizerKeys=many(IN_A_SIGNER),
        settings=OBJECT,
        services=table(puller=SERVICE, burner=SERVICE, minter=SERVICE),
    ) | {"allOf": [*families, known_or_described, has_a_node]}


def service() -> Schema:
    return table(
        replicas=count(0),
        maxReplicas=count(),
        backlogPerReplica=count(),
        cpuPercent=count(),
        resources=table(requests=OBJECT, limits=OBJECT),
        env=OBJECT | {"additionalProperties": {"type": ["string", "object"]}},
        initContainers=CONTAINERS,
        sidecars=CONTAINERS,
        extraContainers=CONTAINERS,
        volumes=OBJECTS,
        volumeMounts=OBJECTS,
        podAnnotations=LABELS,
        podLabels=LABELS,
        nodeSelector=LABELS,
        tolerations=OBJECTS,
        affinity=OBJECT,
        priorityClassName=TEXT,
        serviceAccountName=TEXT,
        automountServiceAccountToken=FLAG,
    )


def values() -> Schema:
    return table(
        **{"global": OBJECT},
        image=table(
            repository=FILLED,
            tag=TEXT,
            pullPolicy=one_of("Always", "IfNotPresent", "Never"),
            pullSecrets=many(FILLED),
        ),
        database=table(
            "urlSecret",
            urlSecret=SECRET,
            roles=table("urls", enabled=FLAG, urls=FILLED),
            sslMode=one_of("disable", "prefer", "require", "verify-ca", "verify-full"),
            caSecret=SECRET,
            clientCertificate=TEXT,
        ),
        nats=table(
            # No "@": a URL with a password belongs in a Secret.
            urls=many(text(r"^(nats|tls)://[^\s@]+$")),
            urlSecrets=many(SECRET),
            credentialsSecret=SECRET,
            caSecret=SECRET,
            clientCertificate=TEXT,
            replicas=count(maximum=5),
        ),
        admin=table(
            "tokenSecret",
            separate=FLAG,
            tokenSecret=SECRET,
            tokens=many(
                table("name", "secret", name=text(r"^[\w.@-]{1,64}$"), secret=SECRET, readOnly=FLAG)
            ),
        ),
        webhooks=table(encryptionKeySecrets=many(SECRET)),
        screening=table(
            list=table("volume", "file", volume=OBJECT, file=FILLED), hookTokenSecret=SECRET
        ),
        prices=table(feedTokenSecret=SECRET),
        outbound=table(
            proxyUrl=text(r"^(https?://[^\s@]+)?$"),
            proxyUrlSecret=SECRET,
            noProxy=many(text(r"^[^\s,]+$")),
            caSecret=SECRET,
            caConfigMap=SECRET,
        ),
        serviceAccount=table(create=FLAG, annotations=LABELS),
        networks=many(network()),
        settings=settings(),
        services=table(
            **dict.fromkeys(("defaults", *SERVICES, "admin", "migrate", "operator"), SERVICE)
        ),
        autoscaling=table(
            mode=one_of("none", "hpa", "keda"),
            keda=table(monitoringEndpoint=TEXT, useHttps=FLAG, account=FILLED),
        )
        | {
            "if": having(mode=one_of("keda")),
            "then": having(keda=having(monitoringEndpoint=text(r"^[^\s/]+:\d+$"))),
        },
        listenHost=FILLED,
        podSecurityContext=OBJECT,
        service=table(type=one_of("ClusterIP", "NodePort", "LoadBalancer"), annotations=LABELS),
        ingress=table(enabled=FLAG, className=TEXT, host=TEXT, certificate=TEXT, annotations=LABELS)
        | {"if": having(enabled={"const": True}), "then": having(host=text("^[-.a-z0-9]+$"))},
        networkPolicy=table(
            enabled=FLAG,
            **dict.fromkeys(("sellerFrom", "adminFrom", "metricsFrom"), OBJECTS),
            egress=OBJECTS,
            proxyTo=OBJECTS,
            signerEgress=OBJECTS,
        ),
        monitoring=table(
            serviceMonitor=FLAG,
            prometheusRule=FLAG,
            dashboard=FLAG,
            labels=LABELS,
            docsUrl=text(r"^[^\s#]+$"),
        ),
    )


def document() -> str:
    secret = table("name", "key", name=text("^[a-z0-9][-.a-z0-9]*$"), key=text(r"^[-.\w]+$"))
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": "Written by helm/schema.py.",
        **values(),
        "definitions": {"secret": secret, "service": service(), "retry": section(RetryPolicy)},
    }
    return json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    TARGET.write_text(document())
