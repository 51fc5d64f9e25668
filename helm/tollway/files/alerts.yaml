# Every recorder exports the same gauges, so the rules take `max` of those and `sum` of counters.
groups:
  - name: tollway-money
    rules:
      - alert: TollwayTreasuryHalted
        expr: max by (namespace, network) (tollway_treasury_halted) > 0
        labels: {severity: critical}
        annotations:
          summary: The treasury on {{ $labels.network }} signed what the journal does not know.
          runbook_url: docs/monitoring.md#tollwaytreasuryhalted
      - alert: TollwayTreasuryChecking
        # An EVM treasury's fence takes one wait for finality, or two after a restore.
        expr: max by (namespace, network) (tollway_treasury_checking) > 0
        for: 45m
        labels: {severity: critical}
        annotations:
          summary: The treasury on {{ $labels.network }} has paid nothing since the database restarted.
          runbook_url: docs/monitoring.md#tollwaytreasurychecking
      - alert: TollwayAttemptInDoubt
        expr: max by (namespace, network) (tollway_attempts_in_doubt) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No node of {{ $labels.network }} shows how a transaction ended, so its money waits.
          runbook_url: docs/monitoring.md#tollwayattemptindoubt
      - alert: TollwayAuditDiffers
        expr: max by (namespace, network) (tollway_audit_differences) > 0
        labels: {severity: critical}
        annotations:
          summary: Ledger, journal and chain disagree on {{ $labels.network }}.
          runbook_url: docs/monitoring.md#tollwayauditdiffers
      - alert: TollwayAuditLate
        expr: time() - max by (namespace) (tollway_audit_last_run_timestamp_seconds) > 3600
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No audit has finished for over an hour.
          runbook_url: docs/monitoring.md#tollwayauditlate
      - alert: TollwaySagasFailed
        expr: max by (namespace, network, code) (tollway_failed_sagas{code!~"PULL_FAILED|PULL_CANCELLED"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} on {{ $labels.network }} show {{ $labels.code }}."
          runbook_url: docs/runbook.md#{{ $labels.code | toLower }}
      - alert: TollwayPullsFailing
        expr: |
          sum by (namespace, network) (rate(tollway_step_outcomes_total{step="pull", outcome="failed"}[10m]))
            / sum by (namespace, network) (rate(tollway_step_outcomes_total{step="pull", outcome=~"failed|landed"}[10m]))
            > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the attempts to pull on {{ $labels.network }} fail.
          runbook_url: docs/runbook.md#pull_failed
      - alert: TollwaySagaOld
        expr: max by (namespace, network, step) (tollway_oldest_saga_age_seconds{step!="attestation"}) > 7200
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A saga at {{ $labels.step }} on {{ $labels.network }} is over two hours old.
          runbook_url: docs/monitoring.md#tollwaysagaold
      - alert: TollwayMessagesParked
        expr: max by (namespace) (tollway_parked_messages) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages could not be handled."
          runbook_url: docs/runbook.md#parked-messages

  - name: tollway-supplies
    rules:
      - alert: TollwayGasEmpty
        # On Stellar the gas accounts pay for the treasury too.
        expr: |
          max by (namespace, network, role) (tollway_gas_balance) == 0
            unless max by (namespace, network, role) (tollway_gas_balance{network=~"stellar:.*", role="treasury"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.role }} account on {{ $labels.network }} can pay for gas.
          runbook_url: docs/runbook.md#gas-running-low
      - alert: TollwayGasLow
        expr: predict_linear(max by (namespace, network, address) (tollway_gas_balance)[3h:5m], 86400) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.address }} on {{ $labels.network }} will be out of gas within a day."
          runbook_url: docs/runbook.md#gas-running-low
      - alert: TollwayIrisPaused
        expr: max by (namespace) (tollway_iris_paused_seconds) > 0
        labels: {severity: warning}
        annotations:
          summary: Iris answered 429, so no burn is attested until its penalty ends.
          runbook_url: docs/runbook.md#iris-throttling
      - alert: TollwayIrisBudgetSpent
        expr: |
          sum by (namespace) (rate(tollway_iris_requests_total[5m]))
            / max by (namespace) (tollway_iris_budget_requests_per_second) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Attestations wait for their turn at Iris.
          runbook_url: docs/runbook.md#iris-throttling
      - alert: TollwayNodesFailing
        expr: sum by (namespace, network) (rate(tollway_rpc_failures_total[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: RPC nodes of {{ $labels.network }} do not answer.
          runbook_url: docs/monitoring.md#tollwaynodesfailing

  - name: tollway-services
    rules:
      - alert: TollwayQueueUnserved
        expr: |
          max by (namespace, network, step) (tollway_queue_waiting) > 0
            and max by (namespace, network, step) (tollway_queue_in_hand) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No worker takes {{ $labels.step }} messages.
          runbook_url: docs/monitoring.md#tollwayqueueunserved-tollwayqueuelong
      - alert: TollwayQueueLong
        expr: max by (namespace, network, step) (tollway_queue_waiting) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} {{ $labels.step }} messages wait for a worker."
          runbook_url: docs/monitoring.md#tollwayqueueunserved-tollwayqueuelong
      - alert: TollwayGatewayErrors
        expr: |
          sum by (namespace) (rate(tollway_payment_answers_total{reason=~"unexpected_.*"}[5m]))
            / sum by (namespace) (rate(tollway_payment_answers_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of sellers' calls get no verdict.
          runbook_url: docs/monitoring.md#tollwaygatewayerrors
      - alert: TollwayGaugesStale
        expr: |
          time() - max by (namespace, source) (tollway_gauges_read_timestamp_seconds) > 600
            or absent(tollway_gauges_read_timestamp_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No recorder reports, so most other alerts cannot fire.
          runbook_url: docs/monitoring.md#tollwaygaugesstale
