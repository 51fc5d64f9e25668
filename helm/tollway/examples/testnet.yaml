# Four testnets, with KEDA and the Prometheus Operator.
# The hosts and addresses are placeholders: replace every one.

image:
  repository: tollway

database:
  urlSecret: {name: tollway-database, key: url}
  caSecret: {name: tollway-database, key: ca.crt}
  roles: {enabled: true, urls: tollway-database-roles}

admin:
  separate: true

webhooks:
  encryptionKeySecrets: [{name: tollway-webhooks, key: key}]

nats:
  urls: ["tls://nats.nats.svc:4222"]
  credentialsSecret: {name: tollway-nats, key: user.creds}
  caSecret: {name: tollway-nats, key: ca.crt}

networks:
  - id: eip155:84532
    alias: base-sepolia
    rpcUrlSecrets: [{name: tollway-rpc, key: base-sepolia}]
    treasury: "0x1111111111111111111111111111111111111111"
    treasuryKeySecret: {name: tollway-base-sepolia-treasury, key: key}
    gasAddresses: ["0x2222222222222222222222222222222222222222"]
    gasKeysSecret: {name: tollway-base-sepolia-gas, key: keys}
    authorizerKeysSecret: {name: tollway-base-sepolia-authorizer, key: keys}
    settings: {schemes: [exact, permit2, upto, batch-settlement]}

  - id: eip155:421614
    alias: arbitrum-sepolia
    rpcUrlSecrets: [{name: tollway-rpc, key: arbitrum-sepolia}]
    treasury: "0x3333333333333333333333333333333333333333"
    treasuryKeySecret: {name: tollway-arbitrum-sepolia-treasury, key: key}
    gasAddresses: ["0x4444444444444444444444444444444444444444"]
    gasKeysSecret: {name: tollway-arbitrum-sepolia-gas, key: keys}
    authorizerKeysSecret: {name: tollway-arbitrum-sepolia-authorizer, key: keys}
    settings: {schemes: [exact, permit2, upto, batch-settlement]}

  - id: solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1
    alias: solana-devnet
    rpcUrlSecrets: [{name: tollway-rpc, key: solana-devnet}]
    treasury: "11111111111111111111111111111112"
    treasuryKeySecret: {name: tollway-solana-devnet-treasury, key: key}
    gasAddresses: ["11111111111111111111111111111113"]
    gasKeysSecret: {name: tollway-solana-devnet-gas, key: keys}
    # Mints need the table that `tollway solana lookup-table` makes.
    # settings: {lookupTable: …}

  - id: stellar:testnet
    rpcUrlSecrets: [{name: tollway-rpc, key: stellar-testnet}]
    treasury: "GAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAC6PV"
    treasuryKeySecret: {name: tollway-stellar-testnet-treasury, key: key}
    gasAddresses: ["GAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAEGWF"]
    gasKeysSecret: {name: tollway-stellar-testnet-gas, key: keys}

settings:
  gateway:
    refuseUnknownFields: true
    cancelUnsignedPulls: true
  holds:
    denyList: true
  refunds:
    freePerPayment: 1
    wholeOpensAccount: false
  changes:
    walletDelaySeconds: 86400
    limitWithdrawals: true
  fees:
    platformBps: 10
    followCost: true
    channelGas: true
    rent: 400000
  prices:
    dollars: {ethereum: 2500, solana: 150, stellar: 0.25}

services:
  defaults:
    env:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://otel-collector.monitoring.svc:4318

autoscaling:
  mode: keda
  keda:
    monitoringEndpoint: nats-headless.nats.svc:8222
    # The account of the user in user.creds.
    account: TOLLWAY

ingress:
  enabled: true
  host: pay.example.com
  certificate: tollway-ingress

monitoring:
  serviceMonitor: true
  prometheusRule: true
  dashboard: true
