# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a busy, healthy daemon raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="proofbay"}', values: 1x40 }
      - { series: 'proofbay_healthy', values: 1x40 }
      - { series: 'proofbay_ready{proof_kind="winning_post"}', values: 1x40 }
      - { series: 'proofbay_served{proof_kind="winning_post"}', values: 1x40 }
      - { series: 'proofbay_ready{proof_kind="porep_c2"}', values: 0x40 }
      - { series: 'proofbay_served{proof_kind="porep_c2"}', values: 0x40 }
      - { series: 'proofbay_draining', values: 1x20 0x20 }
      - { series: 'cuzk_proofs_failed{proof_kind="window_post"}', values: 2x40 }
      - { series: 'proofbay_posts_abandoned_total{proof_kind="winning_post"}', values: 2x40 }
      - { series: 'proofbay_posts_refused_total{proof_kind="winning_post"}', values: 2x40 }
      - { series: 'proofbay_posts_late_total{proof_kind="winning_post"}', values: 2x40 }
      - { series: 'cuzk_proof_duration_seconds_sum{proof_kind="winning_post"}', values: 0+0.1x40 }
      - { series: 'cuzk_proof_duration_seconds_count{proof_kind="winning_post"}', values: 0+1x40 }
      - { series: 'proofbay_backups_started_total', values: 2x40 }
      - { series: 'proofbay_standby_down', values: 0x40 }
      - { series: 'proofbay_device_retired', values: 0x40 }
      - { series: 'proofbay_device_restarts_total', values: 2x40 }
      - { series: 'proofbay_probes_failed_total', values: 2x40 }
      - { series: 'proofbay_attempts_failed_total', values: 2x40 }
      - { series: 'cuzk_queue_depth', values: 5x40 }
      - { series: 'cuzk_proofs_completed_total', values: 0+5x40 }
      - { series: 'proofbay_oldest_job_age_seconds{proof_kind="winning_post"}', values: 100x40 }
      - { series: 'proofbay_jobs_refused_total', values: 2x40 }
      - { series: 'proofbay_key_failures_total', values: 2x40 }
      - { series: 'proofbay_key_reads_total', values: 2x40 }
      - { series: 'proofbay_last_reload_succeeded', values: 1x40 }
      - { series: 'proofbay_backend_fallback', values: 0x40 }
      - { series: 'proofbay_swaps_total{outcome="rolled_back"}', values: 2x40 }
      - { series: 'proofbay_build_info{version="1"}', values: 1x40 }
      - { series: 'proofbay_build_info{version="2"}', values: 1x5 stale }
      - { series: 'proofbay_history_errors_total', values: 2x40 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 40m, exp_samples: [] }

  - name: a drained daemon is not expected to be ready for sealing
    interval: 1m
    input_series:
      - { series: 'proofbay_ready{proof_kind="porep_c2"}', values: 0x20 }
      - { series: 'proofbay_served{proof_kind="porep_c2"}', values: 1x20 }
      - { series: 'proofbay_draining', values: 1x20 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: [] }

  - name: an alert names its kind and its section of the runbook
    interval: 1m
    input_series:
      - { series: 'proofbay_ready{proof_kind="window_post"}', values: 0x5 }
      - { series: 'proofbay_served{proof_kind="window_post"}', values: 1x5 }
    alert_rule_test:
      - alertname: ProofbayPostNotReady
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, proof_kind: window_post }
            exp_annotations:
              summary: window_post cannot be proved now.
              description: Run proofbay status, which gives the cause and its remedy.
              runbook: docs/guides/runbook.md#a-kind-is-not-ready

  # Each fault raises its own alert, and no other.
  - interval: 1m
    input_series:
      - { series: 'up{job="proofbay"}', values: 0x40 }
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayDown"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_healthy', values: 0x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayCannotProve"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_ready{proof_kind="winning_post"}', values: 0x40 }
      - { series: 'proofbay_served{proof_kind="winning_post"}', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayPostNotReady"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_ready{proof_kind="porep_c2"}', values: 0x40 }
      - { series: 'proofbay_served{proof_kind="porep_c2"}', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbaySealingNotReady"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_served{proof_kind="porep_c2"}', values: 0x40 }
      - { series: 'proofbay_served{proof_kind="winning_post"}', values: 0x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayServesNothing"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_draining', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayStillDrained"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'cuzk_proofs_failed{proof_kind="window_post"}', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayPostFailed"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_posts_abandoned_total{proof_kind="winning_post"}', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayPostAbandoned"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_posts_refused_total{proof_kind="winning_post"}', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayPostRefused"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_posts_late_total{proof_kind="winning_post"}', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayPostLate"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'cuzk_proof_duration_seconds_sum{proof_kind="winning_post"}', values: 0+9x40 }
      - { series: 'cuzk_proof_duration_seconds_count{proof_kind="winning_post"}', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayWinningPostSlow"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_backups_started_total', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayBackupUsed"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_standby_down', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayStandbyDown"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_device_retired', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayDeviceRetired"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_device_restarts_total', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayWorkerRestarts"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_probes_failed_total', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayProbeFailed"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_attempts_failed_total', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayRetries"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'cuzk_queue_depth', values: 5x40 }
      - { series: 'cuzk_proofs_completed_total', values: 7x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayQueueStuck"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_oldest_job_age_seconds{proof_kind="winning_post"}', values: 0+60x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayJobNearDeadline"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_jobs_refused_total', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayRefusesJobs"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_key_failures_total', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayKeyFailed"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_key_reads_total', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayKeysTakeTurns"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_last_reload_succeeded', values: 0x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayReloadFailed"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_backend_fallback', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayBackendFallback"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_swaps_total{outcome="rolled_back"}', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbaySwapUndone"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_build_info{version="1"}', values: 1x40 }
      - { series: 'proofbay_build_info{version="2"}', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayVersionsDiffer"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'proofbay_history_errors_total', values: 0+1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="ProofbayHistoryLost"}', value: 1 }]
