# docs/kubernetes.md explains these, and examples/testnet.yaml is a whole installation.
# No secret goes in here. A key that ends in "Secret" names one of yours: {name: …, key: …}.

image:
  # Build it from deploy/Dockerfile and push it to your own registry.
  repository: tollway
  # The chart's appVersion, unless set.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

database:
  # A postgresql:// URL with its password. With roles, only the migration mounts it.
  urlSecret: {name: tollway-database, key: url}
  roles:
    # Each pod logs in as a role of its own, which the migration makes.
    enabled: false
    # The name of a Secret with a URL under each of the keys seller, admin, coordinator, puller,
    # burner, poller, minter, recorder and operator.
    urls: tollway-database-roles
  # An sslmode in the URL overrides this.
  sslMode: verify-full
  # The authority that signed the server's certificate. The verify modes need it.
  # caSecret: {name: tollway-database, key: ca.crt}
  # The name of a kubernetes.io/tls Secret, for a server that asks for a client certificate.
  clientCertificate: ""

nats:
  urls: []
  # For URLs that hold a password or a token.
  urlSecrets: []
  # A user's JWT and seed.
  # credentialsSecret: {name: tollway-nats, key: user.creds}
  # caSecret: {name: tollway-nats, key: ca.crt}
  clientCertificate: ""
  # Of each stream. Use 1 with a single server.
  replicas: 3

admin:
  # Serves the admin API from a Deployment of its own, so that the gateway holds no admin token.
  separate: false
  # The full token, named "admin".
  tokenSecret: {name: tollway-admin, key: token}
  # More of them: {name: alice, secret: {name: …, key: …}, readOnly: true}
  tokens: []

webhooks:
  # They encrypt endpoints' secrets in the database. The first encrypts, and any decrypts.
  encryptionKeySecrets: []

# For the gateway and the burners. The rest goes under settings.screening.
screening: {}
#  list:
#    volume: {persistentVolumeClaim: {claimName: screening-list, readOnly: true}}
#    file: SDN.XML
#  hookTokenSecret: {name: tollway-screening, key: token}

# For the recorder. The rest goes under settings.prices.
prices: {}
#  feedTokenSecret: {name: tollway-prices, key: token}

# The way out to nodes, Iris and webhooks.
outbound:
  # Sets HTTPS_PROXY and HTTP_PROXY. A URL with a password goes in a Secret instead.
  proxyUrl: ""
  # proxyUrlSecret: {name: tollway-proxy, key: url}
  # What is reached directly: domains, addresses and ranges.
  noProxy: [.svc, .cluster.local]
  # Authorities to trust beside the image's, from either.
  # caSecret: {name: company-authorities, key: ca.crt}
  # caConfigMap: {name: company-authorities, key: ca.crt}

# For workload identity. It makes two accounts: NAME, and NAME-migrate for the migration.
serviceAccount:
  create: false
  annotations: {}

# Each gets a puller, a burner and a minter.
networks: []
#  - id: eip155:84532
#    alias: base                 # for the names of its Deployments; optional
#    rpcUrls: []
#    rpcUrlSecrets: []           # for URLs that hold a key; tried first
#    treasury: "0x…"
#    treasuryKeySecret: {name: tollway-base-treasury, key: key}
#    gasAddresses: ["0x…"]
#    gasKeysSecret: {name: tollway-base-gas, key: keys}
#    authorizerKeysSecret: {name: tollway-base-authorizer, key: keys}   # for batch-settlement
#    # In the place of any of these Secrets, keys that stay in a signer:
#    # treasuryKey: awskms:…
#    # gasKeys: [awskms:…]
#    # authorizerKeys: [awskms:…]   # beside a Secret, these come first
#    otherTreasuries:            # each with a keySecret or a key, which only this burner gets
#      - {address: "0x…", keySecret: {name: tollway-base-treasury, key: next}}
#    eventSeedSecret: {name: tollway-solana-treasury, key: seed}   # on Solana
#    settings: {finalDepth: safe, schemes: [exact, permit2, upto, batch-settlement]}
#    services: {puller: {maxReplicas: 12}}

# Any other setting of docs/configuration.md, by section: {fees: {platformBps: 25}}
settings: {}

# `defaults`, then the service's own, then those of its network. Maps merge, and lists replace.
services:
  defaults:
    # The least, when autoscaling.
    replicas: 2
    maxReplicas: 6
    # For KEDA: messages that wait or are in hand, for each replica.
    backlogPerReplica: 500
    # For an HPA: a share of the CPU request.
    cpuPercent: 200
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 512Mi}
    # A map of name to text, or to {secretKeyRef: …} and the like. The OTEL_* variables go here.
    env: {}
    # Containers, as in a pod. The first run to their end; sidecars then start before Tollway and
    # stop after it. The last are plain ones beside it, which the migration leaves out.
    initContainers: []
    sidecars: []
    extraContainers: []
    volumes: []
    # Of Tollway's own container.
    volumeMounts: []
    podAnnotations: {}
    podLabels: {}
    nodeSelector: {}
    tolerations: []
    affinity: {}
    priorityClassName: ""
    # An account of your own, in place of `serviceAccount`'s.
    serviceAccountName: ""
    # For a sidecar that signs in with the pod's API token.
    automountServiceAccountToken: false
  gateway:
    resources:
      requests: {cpu: 250m, memory: 192Mi}
  # With admin.separate.
  admin:
    resources:
      requests: {memory: 192Mi}
  coordinator: {}
  puller: {}
  burner: {}
  attestation-poller: {}
  minter: {}
  recorder:
    resources:
      requests: {memory: 192Mi}
  migrate: {}
  # With database.roles: a pod in which to run commands. Scale it up when you need it.
  operator:
    replicas: 0
    resources:
      requests: {memory: 192Mi}

autoscaling:
  # keda: each worker on its own backlog. hpa: on CPU. The gateway has no backlog, so it is on CPU
  # in both.
  mode: none
  keda:
    # host:port of the monitoring listener of NATS.
    monitoringEndpoint: ""
    useHttps: false
    account: $G

# Where pods listen. "[::]" in an IPv6 cluster.
listenHost: 0.0.0.0

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

service:
  # Of the seller API. The admin API's is always ClusterIP.
  type: ClusterIP
  annotations: {}

# For the seller API alone. It also sets gateway.publicUrl, unless `settings` does.
ingress:
  enabled: false
  className: ""
  host: ""
  # The name of a kubernetes.io/tls Secret.
  certificate: ""
  annotations: {}

networkPolicy:
  enabled: true
  # Lists of peers. An empty list admits no one; `kubectl port-forward` still works.
  # Anyone may reach the seller API, unless this is set.
  # sellerFrom: []
  adminFrom: []
  metricsFrom:
    - namespaceSelector: {}
  # Egress rules. With any, pods reach nothing else but DNS.
  egress: []
  # The peers of `outbound`'s proxy, which pods then reach too.
  proxyTo: []
  # More egress rules, only for the pods that these values give a key in a signer.
  signerEgress: []

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # What your Prometheus selects them by.
  labels: {}
  # Where your copy of docs/ can be read, for the links in alerts.
  docsUrl: docs
