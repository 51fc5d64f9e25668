apiVersion: v2
name: tollway
description: A self-hosted facilitator for x402 and MPP payments that settles USDC across chains
type: application
version: 0.1.0
appVersion: 0.1.0
# For the gateway's preStop sleep, which needs no shell.
kubeVersion: ">=1.30.0-0"
