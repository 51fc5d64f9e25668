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
      - alert: TollwayTreasuryUnclosed
        expr: max by (namespace, network) (tollway_treasury_unclosed_seconds) > 86400
        labels: {severity: warning}
        annotations:
          summary: A replaced treasury on {{ $labels.network }} still holds or expects money.
          runbook_url: docs/monitoring.md#tollwaytreasuryunclosed
      - alert: TollwayTreasuryChecking
        # An EVM treasury's fence takes one wait for finality, or two after a restore.
        expr: max by (namespace, network) (tollway_treasury_checking) > 0
        for: 45m
        labels: {severity: critical}
        annotations:
          summary: The treasury on {{ $labels.network }} has paid nothing since the database restarted.
          runbook_url: docs/monitoring.md#tollwaytreasurychecking
      - alert: TollwayTreasuryClosed
        expr: max by (namespace, network, cause) (tollway_treasury_closed) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The treasury on {{ $labels.network }} takes no payments ({{ $labels.cause }}).
          runbook_url: docs/monitoring.md#a-treasury-that-cannot-pay-out
      - alert: TollwayGuardStuck
        expr: max by (namespace, network) (tollway_treasury_stalled_seconds{cause="guard"}) > 600
        labels: {severity: critical}
        annotations:
          summary: No guard has read the history of the treasury on {{ $labels.network }} for ten minutes.
          runbook_url: docs/monitoring.md#tollwayguardstuck-tollwayguardbehind
      - alert: TollwayGuardBehind
        expr: max by (namespace, network) (tollway_guard_behind_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: The guard on {{ $labels.network }} has not reached the end of the history for an hour.
          runbook_url: docs/monitoring.md#tollwayguardstuck-tollwayguardbehind
      - alert: TollwayPayoutsStalled
        expr: |
          max by (namespace, network, cause) (tollway_treasury_stalled_seconds{cause="gas"}) > 300
            or max by (namespace, network, cause) (tollway_treasury_stalled_seconds{cause="payouts"}) > 2700
        labels: {severity: critical}
        annotations:
          summary: Nothing leaves the treasury on {{ $labels.network }} ({{ $labels.cause }}).
          runbook_url: docs/monitoring.md#a-treasury-that-cannot-pay-out
      - alert: TollwayProvidersDisagree
        expr: max by (namespace, network) (tollway_provider_disagreements) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Money on {{ $labels.network }} waits for two providers to agree.
          runbook_url: docs/monitoring.md#tollwayprovidersdisagree
      - alert: TollwayRouteClosed
        expr: max by (namespace, source, destination, reason) (tollway_route_closed) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: CCTP takes no burn from {{ $labels.source }} to {{ $labels.destination }} ({{ $labels.reason }}).
          runbook_url: docs/monitoring.md#tollwayrouteclosed
      - alert: TollwayFeesStale
        expr: max by (namespace, network) (tollway_fees_stale) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The cost of {{ $labels.network }} is stale, so its routes charge the fixed fees.
          runbook_url: docs/monitoring.md#tollwayfeesstale
      - alert: TollwayCoinPriceStale
        expr: min by (namespace, network) (tollway_coin_price_stale) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The feed gives no price that can be believed for the coin of {{ $labels.network }}.
          runbook_url: docs/monitoring.md#tollwaycoinpricestale
      - alert: TollwayNetworkPaused
        expr: max by (namespace, network) (tollway_network_paused) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: An operator has had {{ $labels.network }} paused for an hour.
          runbook_url: docs/monitoring.md#tollwaynetworkpaused
      - alert: TollwayHoldOld
        expr: max by (namespace, kind, cause) (tollway_oldest_hold_age_seconds) > 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The oldest {{ $labels.cause }} hold of kind {{ $labels.kind }} has stood for over a day.
          runbook_url: docs/runbook.md#an-old-hold
      - alert: TollwayRefundShort
        expr: max by (namespace, network) (tollway_oldest_short_refund_seconds) > 259200
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A refund on {{ $labels.network }} has waited three days for its merchant's money.
          runbook_url: docs/monitoring.md#tollwayrefundshort
      - alert: TollwayAdvanceLost
        expr: max by (namespace, network) (tollway_advances_lost_usdc) > 0
        labels: {severity: critical}
        annotations:
          summary: A pull on {{ $labels.network }} was reversed after its payout was advanced.
          runbook_url: docs/runbook.md#a-lost-advance
      - alert: TollwayAdvanceUnfunded
        expr: max by (namespace, network) (tollway_advances_unfunded_usdc) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: An advanced payment's pull has left {{ $labels.network }}, and has not come back.
          runbook_url: docs/runbook.md#an-unfunded-advance
      - alert: TollwayChannelUnread
        expr: max by (namespace, network) (tollway_channel_unread_seconds) > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A channel on {{ $labels.network }} has not been read for five minutes, so a withdrawal could be missed.
          runbook_url: docs/monitoring.md#tollwaychannelunread
      - alert: TollwayWithdrawalUnclaimed
        # The shortest delay that a buyer can choose is 15 minutes.
        expr: max by (namespace, network) (tollway_withdrawal_unclaimed_seconds) > 180
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A buyer on {{ $labels.network }} is withdrawing money that its seller has earned, and no claim has landed.
          runbook_url: docs/monitoring.md#tollwaywithdrawalunclaimed
      - alert: TollwayChannelCallStuck
        expr: max by (namespace, network) (tollway_channel_call_sending_seconds) > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A call to the channel contract on {{ $labels.network }} is in no block after ten minutes.
          runbook_url: docs/monitoring.md#tollwaychannelcallstuck
      - alert: TollwayClaimUncredited
        expr: max by (namespace, network) (tollway_claim_uncredited_seconds) > 3600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A claim on {{ $labels.network }} was seen an hour ago, and its merchant is not credited.
          runbook_url: docs/monitoring.md#tollwayclaimuncredited
      - alert: TollwaySweepLate
        expr: max by (namespace, network) (tollway_payout_awaiting_sweep_seconds) > 3600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A payout on {{ $labels.network }} has waited an hour for its channels' money.
          runbook_url: docs/monitoring.md#tollwaysweeplate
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
      - alert: TollwayPaymentsRefused
        # The reasons that neither a buyer nor a seller can mend.
        expr: |
          sum by (namespace, reason) (rate(tollway_payment_answers_total{
            reason=~".*out_of_gas.*|gas_price_above_ceiling|fee_above_limit|contract_paused|paused|cctp_refused|denylisted|route_full|unsupported_route|treasury_unavailable|unready"
          }[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Payments are refused as {{ $labels.reason }}.
          runbook_url: docs/monitoring.md#tollwaypaymentsrefused
      - alert: TollwayScreeningListStale
        expr: max by (namespace, pod) (tollway_screening_list_stale) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The screening list of {{ $labels.pod }} is out of date.
          runbook_url: docs/screening.md#tollwayscreeningliststale
      - alert: TollwayScreeningListBroken
        expr: max by (namespace, pod) (tollway_screening_list_broken) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The screening list of {{ $labels.pod }} cannot be read whole.
          runbook_url: docs/screening.md#tollwayscreeninglistbroken
      - alert: TollwayScreeningListShrank
        expr: |
          min by (namespace) (tollway_screening_list_addresses)
            < max by (namespace) (max_over_time(tollway_screening_list_addresses[1h])) / 2
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The screening list is down to {{ $value }} addresses.
          runbook_url: docs/screening.md#tollwayscreeninglistshrank
      - alert: TollwayScreeningHookFailing
        expr: |
          sum by (namespace, pod) (rate(tollway_screening_hook_calls_total{outcome="failed"}[5m]))
            / sum by (namespace, pod) (rate(tollway_screening_hook_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The screening hook fails over 5% of the calls from {{ $labels.pod }}.
          runbook_url: docs/screening.md#tollwayscreeninghookfailing
      - alert: TollwayPullsTimingOut
        expr: sum by (namespace, network) (rate(tollway_pulls_timed_out_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Payments on {{ $labels.network }} are refused because no pull gets signed in time.
          runbook_url: docs/monitoring.md#tollwaypullstimingout
      - alert: TollwaySagaOld
        expr: max by (namespace, network, step) (tollway_oldest_saga_age_seconds{step!="attestation"}) > 7200
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A saga at {{ $labels.step }} on {{ $labels.network }} is over two hours old.
          runbook_url: docs/monitoring.md#tollwaysagaold
      - alert: TollwayWalletChangePending
        expr: max by (namespace) (tollway_wallet_changes_pending) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} merchants are about to be paid at another wallet."
          runbook_url: docs/changes.md#tollwaywalletchangepending
      - alert: TollwayWebhookKeyMissing
        expr: max by (namespace) (tollway_webhook_secrets_unreadable) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No key opens the secrets of {{ $value }} webhook endpoints, so their deliveries wait."
          runbook_url: docs/webhooks.md#tollwaywebhookkeymissing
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
        # The first goes by what Tollway spent, so a small top-up does not hide it. The second sees any drain.
        expr: |
          max by (namespace, network, address) (tollway_gas_lasts_seconds) < 86400
            or predict_linear(max by (namespace, network, address) (tollway_gas_balance)[3h:5m], 86400) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.address }} on {{ $labels.network }} will be out of gas within a day."
          runbook_url: docs/runbook.md#gas-running-low
      - alert: TollwayGasKeyDropped
        expr: max by (namespace, network) (tollway_dropped_gas_key_attempts) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A gas key on {{ $labels.network }} left the settings while its transactions can still land.
          runbook_url: docs/runbook.md#a-gas-key-that-was-dropped-too-early
      - alert: TollwayIrisUnreachable
        expr: max by (namespace) (tollway_iris_unreachable) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Iris does not answer, so no burn can be attested.
          runbook_url: docs/monitoring.md#tollwayirisunreachable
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
      - alert: TollwayNetworkUnusable
        expr: max by (namespace, network, cause) (tollway_network_unusable) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A service has not taken up {{ $labels.network }}, whose node is {{ $labels.cause }}.
          runbook_url: docs/monitoring.md#tollwaynetworkunusable
      - alert: TollwaySignerFailing
        expr: max by (namespace, network, address) (tollway_signer_failing) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The signer of {{ $labels.address }} on {{ $labels.network }} does not sign.
          runbook_url: docs/runbook.md#a-signer-is-slow-or-away
      - alert: TollwaySignerSlow
        expr: >-
          sum by (namespace, network) (rate(tollway_signer_seconds_sum[5m]))
          / sum by (namespace, network) (rate(tollway_signer_seconds_count[5m])) > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A signer of {{ $labels.network }} takes seconds over a batch.
          runbook_url: docs/runbook.md#a-signer-is-slow-or-away
      - alert: TollwayNodeLagging
        expr: max by (namespace, network) (tollway_node_lag_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The newest block that a node of {{ $labels.network }} shows is minutes old.
          runbook_url: docs/monitoring.md#tollwaynodelagging
      - alert: TollwayNodeThrottling
        # The client finds a limit by meeting it, so a few refusals are usual.
        expr: sum by (namespace, network) (rate(tollway_rpc_refusals_total{kind="rate limit"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A provider of {{ $labels.network }} keeps refusing calls for their rate.
          runbook_url: docs/monitoring.md#tollwaynodethrottling-tollwaynoderefusing
      - alert: TollwayNodeRefusing
        expr: sum by (namespace, network, kind) (rate(tollway_rpc_refusals_total{kind=~"quota|access denied"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A provider of {{ $labels.network }} refuses calls ({{ $labels.kind }}).
          runbook_url: docs/monitoring.md#tollwaynodethrottling-tollwaynoderefusing
      - alert: TollwayNodesFailing
        expr: sum by (namespace, network) (rate(tollway_rpc_failures_total[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: RPC nodes of {{ $labels.network }} do not answer.
          runbook_url: docs/monitoring.md#tollwaynodesfailing

  - name: tollway-services
    rules:
      - alert: TollwayDatabaseUnwritable
        expr: max by (namespace) (tollway_unready{cause="database"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: PostgreSQL is read-only or away. /readyz says which.
          runbook_url: docs/monitoring.md#tollwaydatabaseunwritable
      - alert: TollwayNatsAway
        expr: max by (namespace) (tollway_unready{cause="nats"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A service cannot reach NATS.
          runbook_url: docs/monitoring.md#tollwaynatsaway
      - alert: TollwayNotReady
        expr: max by (namespace, pod, cause) (tollway_unready{cause=~"schema|service"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} is not ready ({{ $labels.cause }}). Its /readyz says why."
          runbook_url: docs/monitoring.md#tollwayservicemissing-tollwaynotready
      - alert: TollwayServiceMissing
        # A process that hangs answers no scrape, so it is missing too.
        expr: |
          max by (namespace, component, network) (tollway_service_needed)
            unless max by (namespace, component, network) (tollway_service_running)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.component }} runs for {{ $labels.network }}.
          runbook_url: docs/monitoring.md#tollwayservicemissing-tollwaynotready
      - alert: TollwayClockSkewed
        expr: max by (namespace, pod, against) (abs(tollway_clock_skew_seconds)) > 30
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The clock of {{ $labels.pod }} is {{ $value | humanizeDuration }} off, against the {{ $labels.against }}.
          runbook_url: docs/monitoring.md#tollwayclockskewed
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
