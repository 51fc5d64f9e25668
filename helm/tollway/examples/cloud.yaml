# Goes over testnet.yaml: a cloud database's proxy with workload identity, an outbound proxy with a
# private authority, and no other way out. The names and addresses are placeholders.

database:
  # Each URL's host is 127.0.0.1. The sidecar encrypts the rest of the way. The pods share one cloud
  # identity, so they log in by their roles' passwords.
  sslMode: disable

serviceAccount:
  create: true
  annotations:
    iam.gke.io/gcp-service-account: tollway@YOUR_PROJECT.iam.gserviceaccount.com

services:
  defaults:
    sidecars:
      - name: database-proxy
        image: YOUR_REGISTRY/cloud-sql-proxy:2
        args:
          - --private-ip
          - --health-check
          - --http-address=0.0.0.0
          - YOUR_PROJECT:YOUR_REGION:tollway
        # Tollway's container starts only once this passes.
        startupProbe:
          httpGet: {path: /startup, port: 9090}
          periodSeconds: 1
          failureThreshold: 60
        resources:
          requests: {cpu: 50m, memory: 64Mi}

outbound:
  proxyUrl: http://proxy.egress.svc:3128
  caConfigMap: {name: company-authorities, key: ca.crt}

networkPolicy:
  proxyTo:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: egress}
  # Sidecars share these rules. Add your cloud's API and the source of its tokens.
  egress:
    - to: [{ipBlock: {cidr: 192.0.2.0/24}}]
      ports: [{port: 3307}]
    - to:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: [nats, monitoring]}
  # The way to an HSM or a KMS, for the pods that have a key in one.
  signerEgress:
    - to: [{ipBlock: {cidr: 198.51.100.0/24}}]
      ports: [{port: 443}]
