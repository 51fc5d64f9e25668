# Each story has a case that must fire and, beside it, cases that must not.
rule_files: [../../../helm/tollway/files/alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - series: tollway_treasury_halted{network="bad"}
        values: 0 1x5
      - series: tollway_treasury_halted{network="good"}
        values: 0x6
    promql_expr_test:
      - eval_time: 2m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayTreasuryHalted", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_treasury_unclosed_seconds{network="bad"}
        values: 86400+60x3
      - series: tollway_treasury_unclosed_seconds{network="passing"}
        values: 3600+60x3
    promql_expr_test:
      - eval_time: 2m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayTreasuryUnclosed", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_treasury_checking{network="bad"}
        values: 1x50
      - series: tollway_treasury_checking{network="passing"}
        values: 0x37 1x12
    promql_expr_test:
      - eval_time: 47m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayTreasuryChecking", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_attempts_in_doubt{network="bad"}
        values: 1x20
      - series: tollway_attempts_in_doubt{network="passing"}
        values: 0x7 1x12
    promql_expr_test:
      - eval_time: 17m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayAttemptInDoubt", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_audit_differences{network="bad", pod="a"}
        values: 2x5
      - series: tollway_audit_differences{network="bad", pod="b"}
        values: 2x5
      - series: tollway_audit_differences{network="good"}
        values: 0x5
    promql_expr_test:
      - eval_time: 2m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayAuditDiffers", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_audit_last_run_timestamp_seconds{namespace="bad"}
        values: 60x120
      - series: tollway_audit_last_run_timestamp_seconds{namespace="good"}
        values: 0+60x120
    promql_expr_test:
      - eval_time: 100m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayAuditLate", alertstate="firing"})
        exp_samples: [{labels: '{namespace="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_failed_sagas{code="MINT_PENDING"}
        values: 3x10
      - series: tollway_failed_sagas{code="PULL_FAILED"}
        values: 3x10
      - series: tollway_failed_sagas{code="BURN_PENDING"}
        values: 1 1 0x8
    promql_expr_test:
      - eval_time: 8m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwaySagasFailed", alertstate="firing"})
        exp_samples: [{labels: '{code="MINT_PENDING"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_step_outcomes_total{network="bad", step="pull", outcome="failed"}
        values: 0+5x20
      - series: tollway_step_outcomes_total{network="bad", step="pull", outcome="landed"}
        values: 0+5x20
      - series: tollway_step_outcomes_total{network="good", step="pull", outcome="failed"}
        values: 0+1x20
      - series: tollway_step_outcomes_total{network="good", step="pull", outcome="landed"}
        values: 0+9x20
    promql_expr_test:
      - eval_time: 15m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayPullsFailing", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_oldest_saga_age_seconds{step="mint"}
        values: 7300+60x15
      - series: tollway_oldest_saga_age_seconds{step="attestation"}
        values: 7300+60x15
      - series: tollway_oldest_saga_age_seconds{step="pull"}
        values: 1200x15
    promql_expr_test:
      - eval_time: 12m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwaySagaOld", alertstate="firing"})
        exp_samples: [{labels: '{step="mint"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_wallet_changes_pending{namespace="bad"}
        values: 1x10
      - series: tollway_wallet_changes_pending{namespace="good"}
        values: 0x10
    promql_expr_test:
      - eval_time: 1m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayWalletChangePending", alertstate="firing"})
        exp_samples: [{labels: '{namespace="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_parked_messages{namespace="bad"}
        values: 1x10
      - series: tollway_parked_messages{namespace="good"}
        values: 0x10
    promql_expr_test:
      - eval_time: 6m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayMessagesParked", alertstate="firing"})
        exp_samples: [{labels: '{namespace="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_gas_balance{network="bad", role="treasury"}
        values: 0x5
      - series: tollway_gas_balance{network="good", role="gas", address="a"}
        values: 0x5
      - series: tollway_gas_balance{network="good", role="gas", address="b"}
        values: 1x5
      - series: tollway_gas_balance{network="stellar:testnet", role="treasury"}
        values: 0x5
    promql_expr_test:
      - eval_time: 3m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayGasEmpty", alertstate="firing"})
        exp_samples: [{labels: '{network="bad", role="treasury"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_gas_balance{address="bad"}
        values: 1000-1x60
      - series: tollway_gas_balance{address="good"}
        values: 9000-1x60
    promql_expr_test:
      - eval_time: 50m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayGasLow", alertstate="firing"})
        exp_samples: [{labels: '{address="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_dropped_gas_key_attempts{network="bad"}
        values: 2x8
      - series: tollway_dropped_gas_key_attempts{network="good"}
        values: 2 2 0x6
    promql_expr_test:
      - eval_time: 6m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayGasKeyDropped", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_iris_paused_seconds{namespace="bad"}
        values: 300-60x4
      - series: tollway_iris_paused_seconds{namespace="good"}
        values: 0x4
    promql_expr_test:
      - eval_time: 2m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayIrisPaused", alertstate="firing"})
        exp_samples: [{labels: '{namespace="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_iris_requests_total{namespace="bad"}
        values: 0+1450x30
      - series: tollway_iris_requests_total{namespace="good"}
        values: 0+600x30
      - series: tollway_iris_budget_requests_per_second{namespace="bad"}
        values: 25x30
      - series: tollway_iris_budget_requests_per_second{namespace="good"}
        values: 25x30
    promql_expr_test:
      - eval_time: 25m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayIrisBudgetSpent", alertstate="firing"})
        exp_samples: [{labels: '{namespace="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_rpc_failures_total{network="bad"}
        values: 0+30x15
      - series: tollway_rpc_failures_total{network="good"}
        values: 0+1x15
    promql_expr_test:
      - eval_time: 12m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayNodesFailing", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_queue_waiting{step="mint"}
        values: 2x5
      - series: tollway_queue_in_hand{step="mint"}
        values: 0x5
      - series: tollway_queue_waiting{step="pull"}
        values: 2x5
      - series: tollway_queue_in_hand{step="pull"}
        values: 9x5
    promql_expr_test:
      - eval_time: 4m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayQueueUnserved", alertstate="firing"})
        exp_samples: [{labels: '{step="mint"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_queue_waiting{step="mint"}
        values: 5000x15
      - series: tollway_queue_waiting{step="pull"}
        values: 5000-1000x5 0x10
    promql_expr_test:
      - eval_time: 12m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayQueueLong", alertstate="firing"})
        exp_samples: [{labels: '{step="mint"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_payment_answers_total{namespace="bad", reason="unexpected_settle_error"}
        values: 0+2x15
      - series: tollway_payment_answers_total{namespace="bad", reason="success"}
        values: 0+8x15
      - series: tollway_payment_answers_total{namespace="good", reason="insufficient_funds"}
        values: 0+5x15
      - series: tollway_payment_answers_total{namespace="good", reason="success"}
        values: 0+5x15
    promql_expr_test:
      - eval_time: 12m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayGatewayErrors", alertstate="firing"})
        exp_samples: [{labels: '{namespace="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_gauges_read_timestamp_seconds{source="queues"}
        values: 60x30
      - series: tollway_gauges_read_timestamp_seconds{source="database"}
        values: 0+60x30
    promql_expr_test:
      - eval_time: 20m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayGaugesStale", alertstate="firing"})
        exp_samples: [{labels: '{source="queues"}', value: 1}]

  - interval: 1m
    input_series: []
    promql_expr_test:
      - eval_time: 6m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayGaugesStale", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_treasury_closed{network="bad", cause="gas"}
        values: 1x8
      - series: tollway_treasury_closed{network="new", cause="unopened"}
        values: 0x6 1x2
    promql_expr_test:
      - eval_time: 7m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayTreasuryClosed", alertstate="firing"})
        exp_samples: [{labels: '{network="bad", cause="gas"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_treasury_stalled_seconds{network="bad", cause="guard"}
        values: 0+60x15
      - series: tollway_treasury_stalled_seconds{network="slow", cause="guard"}
        values: 0+60x8 0+60x6
      - series: tollway_treasury_stalled_seconds{network="good", cause="payouts"}
        values: 0+60x15
    promql_expr_test:
      - eval_time: 12m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayGuardStuck", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_guard_behind_seconds{network="bad"}
        values: 0+60x65
      - series: tollway_guard_behind_seconds{network="passing"}
        values: 0+60x50 0x15
    promql_expr_test:
      - eval_time: 62m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayGuardBehind", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_treasury_stalled_seconds{network="bad", cause="gas"}
        values: 0x35 0+60x15
      - series: tollway_treasury_stalled_seconds{network="bad", cause="payouts"}
        values: 0+60x50
      - series: tollway_treasury_stalled_seconds{network="awaits finality", cause="payouts"}
        values: 0x25 0+60x25
    promql_expr_test:
      - eval_time: 47m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayPayoutsStalled", alertstate="firing"})
        exp_samples: [{labels: '{network="bad", cause="gas"}', value: 1}, {labels: '{network="bad", cause="payouts"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_provider_disagreements{network="bad"}
        values: 1x8
      - series: tollway_provider_disagreements{network="passing"}
        values: 0x6 1x2
    promql_expr_test:
      - eval_time: 7m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayProvidersDisagree", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_route_closed{source="bad", destination="b", reason="contract_paused"}
        values: 1x5
      - series: tollway_route_closed{source="passing", destination="b", reason="contract_paused"}
        values: 0x3 1x2
    promql_expr_test:
      - eval_time: 4m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayRouteClosed", alertstate="firing"})
        exp_samples: [{labels: '{source="bad", destination="b", reason="contract_paused"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_fees_stale{network="bad"}
        values: 1x10
      - series: tollway_fees_stale{network="good"}
        values: 0x10
      - series: tollway_coin_price_stale{network="bad", pod="a"}
        values: 1x10
      - series: tollway_coin_price_stale{network="good", pod="a"}
        values: 1x10
      - series: tollway_coin_price_stale{network="good", pod="b"}
        values: 0x10
    promql_expr_test:
      - eval_time: 4m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayFeesStale", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]
      - eval_time: 7m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayCoinPriceStale", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_channel_unread_seconds{network="bad"}
        values: 301+60x3
      - series: tollway_channel_unread_seconds{network="usual"}
        values: 240x3
      - series: tollway_channel_unread_seconds{network="passing"}
        values: 0 0 301 0
      - series: tollway_withdrawal_unclaimed_seconds{network="bad"}
        values: 181+60x3
      - series: tollway_withdrawal_unclaimed_seconds{network="usual"}
        values: 120x3
      - series: tollway_withdrawal_unclaimed_seconds{network="passing"}
        values: 0 0 181 0
      - series: tollway_channel_call_sending_seconds{network="bad"}
        values: 601+60x3
      - series: tollway_channel_call_sending_seconds{network="usual"}
        values: 540x3
      - series: tollway_channel_call_sending_seconds{network="passing"}
        values: 0 0 601 0
      - series: tollway_claim_uncredited_seconds{network="bad"}
        values: 3601+60x3
      - series: tollway_claim_uncredited_seconds{network="usual"}
        values: 3540x3
      - series: tollway_claim_uncredited_seconds{network="passing"}
        values: 0 0 3601 0
      - series: tollway_payout_awaiting_sweep_seconds{network="bad"}
        values: 3601+60x3
      - series: tollway_payout_awaiting_sweep_seconds{network="usual"}
        values: 3540x3
      - series: tollway_payout_awaiting_sweep_seconds{network="passing"}
        values: 0 0 3601 0
    promql_expr_test:
      - eval_time: 2m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayChannelUnread", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]
      - eval_time: 2m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayWithdrawalUnclaimed", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]
      - eval_time: 2m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayChannelCallStuck", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]
      - eval_time: 2m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayClaimUncredited", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]
      - eval_time: 2m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwaySweepLate", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_advances_unfunded_usdc{network="bad"}
        values: 0.01x12
      - series: tollway_advances_unfunded_usdc{network="just reorganised"}
        values: 0x9 0.01x2
    promql_expr_test:
      - eval_time: 12m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayAdvanceUnfunded", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_advances_lost_usdc{network="bad"}
        values: 0 0 0.01
      - series: tollway_advances_lost_usdc{network="written off"}
        values: 0.01 0 0
    promql_expr_test:
      - eval_time: 2m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayAdvanceLost", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_oldest_short_refund_seconds{network="bad"}
        values: 259300+60x10
      - series: tollway_oldest_short_refund_seconds{network="recent"}
        values: 3600+60x10
    promql_expr_test:
      - eval_time: 7m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayRefundShort", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_oldest_hold_age_seconds{kind="settlement", cause="screening"}
        values: 86500+60x10
      - series: tollway_oldest_hold_age_seconds{kind="merchant", cause="operator"}
        values: 3600+60x10
    promql_expr_test:
      - eval_time: 7m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayHoldOld", alertstate="firing"})
        exp_samples: [{labels: '{kind="settlement", cause="screening"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_network_paused{network="bad"}
        values: 1x63
      - series: tollway_network_paused{network="passing"}
        values: 0x61 1x2
    promql_expr_test:
      - eval_time: 62m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayNetworkPaused", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_payment_answers_total{reason="out_of_gas_funds"}
        values: 0+1x20
      - series: tollway_payment_answers_total{reason="insufficient_funds"}
        values: 0+9x20
      - series: tollway_payment_answers_total{reason="merchant_paused"}
        values: 0+9x20
      - series: tollway_payment_answers_total{reason="contract_paused"}
        values: 0 1x19
    promql_expr_test:
      - eval_time: 15m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayPaymentsRefused", alertstate="firing"})
        exp_samples: [{labels: '{reason="out_of_gas_funds"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_pulls_timed_out_total{network="bad"}
        values: 0+1x15
      - series: tollway_pulls_timed_out_total{network="passing"}
        values: 0x9 3x5
    promql_expr_test:
      - eval_time: 13m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayPullsTimingOut", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_iris_unreachable{namespace="bad"}
        values: 1x8
      - series: tollway_iris_unreachable{namespace="passing"}
        values: 0x6 1x2
    promql_expr_test:
      - eval_time: 7m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayIrisUnreachable", alertstate="firing"})
        exp_samples: [{labels: '{namespace="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_network_unusable{network="bad", cause="wrong"}
        values: 1x5
      - series: tollway_network_unusable{network="passing", cause="down"}
        values: 0x3 1x2
    promql_expr_test:
      - eval_time: 4m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayNetworkUnusable", alertstate="firing"})
        exp_samples: [{labels: '{network="bad", cause="wrong"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_signer_failing{network="bad", address="a"}
        values: 1x10
      - series: tollway_signer_failing{network="good", address="b"}
        values: 1 0x9
      - series: tollway_signer_seconds_sum{network="bad"}
        values: 0+30x10
      - series: tollway_signer_seconds_count{network="bad"}
        values: 0+10x10
      - series: tollway_signer_seconds_sum{network="good"}
        values: 0+30x10
      - series: tollway_signer_seconds_count{network="good"}
        values: 0+600x10
    promql_expr_test:
      - eval_time: 9m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwaySignerFailing", alertstate="firing"})
        exp_samples: [{labels: '{network="bad", address="a"}', value: 1}]
      - eval_time: 9m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwaySignerSlow", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_node_lag_seconds{network="bad"}
        values: 0+60x10
      - series: tollway_node_lag_seconds{network="good"}
        values: 14x10
    promql_expr_test:
      - eval_time: 9m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayNodeLagging", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_rpc_refusals_total{network="bad", kind="rate limit"}
        values: 0+30x20
      - series: tollway_rpc_refusals_total{network="paced", kind="rate limit"}
        values: 0+2x20
      - series: tollway_rpc_refusals_total{network="good", kind="range limit"}
        values: 0+30x20
    promql_expr_test:
      - eval_time: 19m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayNodeThrottling", alertstate="firing"})
        exp_samples: [{labels: '{network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_rpc_refusals_total{network="bad", kind="quota"}
        values: 0+1x10
      - series: tollway_rpc_refusals_total{network="bad", kind="access denied"}
        values: 0+1x10
      - series: tollway_rpc_refusals_total{network="once", kind="access denied"}
        values: 0x4 1x5
      - series: tollway_rpc_refusals_total{network="good", kind="revert"}
        values: 0+30x10
    promql_expr_test:
      - eval_time: 8m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayNodeRefusing", alertstate="firing"})
        exp_samples: [{labels: '{network="bad", kind="quota"}', value: 1}, {labels: '{network="bad", kind="access denied"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_unready{namespace="bad", cause="database"}
        values: 1x4
      - series: tollway_unready{namespace="passing", cause="database"}
        values: 0 0 0 1
      - series: tollway_unready{namespace="other", cause="nats"}
        values: 1x4
    promql_expr_test:
      - eval_time: 3m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayDatabaseUnwritable", alertstate="firing"})
        exp_samples: [{labels: '{namespace="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_unready{namespace="bad", cause="nats"}
        values: 1x4
      - series: tollway_unready{namespace="passing", cause="nats"}
        values: 0 0 0 1
      - series: tollway_unready{namespace="other", cause="database"}
        values: 1x4
    promql_expr_test:
      - eval_time: 3m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayNatsAway", alertstate="firing"})
        exp_samples: [{labels: '{namespace="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_unready{pod="bad", cause="schema"}
        values: 1x13
      - series: tollway_unready{pod="new", cause="service"}
        values: 0x11 1x2
    promql_expr_test:
      - eval_time: 12m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayNotReady", alertstate="firing"})
        exp_samples: [{labels: '{pod="bad", cause="schema"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_service_needed{component="minter", network="bad"}
        values: 1x8
      - series: tollway_service_needed{component="minter", network="rolling"}
        values: 1x8
      - series: tollway_service_running{component="minter", network="bad"}
        values: 1 stale
      - series: tollway_service_running{component="puller", network="bad"}
        values: 1x8
      - series: tollway_service_running{component="minter", network="rolling", pod="old"}
        values: 1x3 stale
      - series: tollway_service_running{component="minter", network="rolling", pod="new"}
        values: _x5 1x3
    promql_expr_test:
      - eval_time: 6m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayServiceMissing", alertstate="firing"})
        exp_samples: [{labels: '{component="minter", network="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_screening_list_stale{pod="old"}
        values: 1x15
      - series: tollway_screening_list_stale{pod="good"}
        values: 0x15
      - series: tollway_screening_list_broken{pod="torn"}
        values: 1x15
      - series: tollway_screening_list_broken{pod="mended"}
        values: 0x10 1 0x4
      - series: tollway_screening_list_addresses{namespace="cut"}
        values: 100x5 10x10
      - series: tollway_screening_list_addresses{namespace="delisted"}
        values: 100x5 90x10
      - series: tollway_screening_hook_calls_total{pod="cut off", outcome="failed"}
        values: 0+1x15
      - series: tollway_screening_hook_calls_total{pod="busy", outcome="failed"}
        values: 0+1x15
      - series: tollway_screening_hook_calls_total{pod="busy", outcome="clear"}
        values: 0+100x15
    promql_expr_test:
      - eval_time: 14m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayScreeningListStale", alertstate="firing"})
        exp_samples: [{labels: '{pod="old"}', value: 1}]
      - eval_time: 14m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayScreeningListBroken", alertstate="firing"})
        exp_samples: [{labels: '{pod="torn"}', value: 1}]
      - eval_time: 14m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayScreeningListShrank", alertstate="firing"})
        exp_samples: [{labels: '{namespace="cut"}', value: 1}]
      - eval_time: 14m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayScreeningHookFailing", alertstate="firing"})
        exp_samples: [{labels: '{pod="cut off"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_webhook_secrets_unreadable{namespace="lost"}
        values: 2x6
      - series: tollway_webhook_secrets_unreadable{namespace="rolling"}
        values: 0 2 2 0x3
    promql_expr_test:
      - eval_time: 5m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayWebhookKeyMissing", alertstate="firing"})
        exp_samples: [{labels: '{namespace="lost"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_clock_skew_seconds{pod="fast", against="database"}
        values: 120x6
      - series: tollway_clock_skew_seconds{pod="slow", against="chains"}
        values: -120x6
      - series: tollway_clock_skew_seconds{pod="good", against="database"}
        values: 2x6
    promql_expr_test:
      - eval_time: 5m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayClockSkewed", alertstate="firing"})
        exp_samples: [{labels: '{pod="fast", against="database"}', value: 1}, {labels: '{pod="slow", against="chains"}', value: 1}]

  - interval: 1m
    input_series:
      - series: tollway_gas_balance{address="topped up"}
        values: 10x20 100x30
      - series: tollway_gas_lasts_seconds{address="topped up"}
        values: 3600x20 36000x30
      - series: tollway_gas_balance{address="idle"}
        values: 10x50
      - series: tollway_gas_lasts_seconds{address="idle"}
        values: 900000x50
    promql_expr_test:
      - eval_time: 45m
        expr: sum without (alertname, alertstate, severity) (ALERTS{alertname="TollwayGasLow", alertstate="firing"})
        exp_samples: [{labels: '{address="topped up"}', value: 1}]
