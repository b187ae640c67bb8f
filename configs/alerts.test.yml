# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a busy, healthy daemon raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="proofbay"}', values: 1x30 }
      - { series: 'proofbay_healthy', values: 1x30 }
      - { series: 'cuzk_proofs_failed{proof_kind="window_post"}', values: 2x30 }
      - { series: 'cuzk_proof_duration_seconds_sum{proof_kind="winning_post"}', values: 0+0.1x30 }
      - { series: 'cuzk_proof_duration_seconds_count{proof_kind="winning_post"}', values: 0+1x30 }
      - { series: 'proofbay_device_retired', values: 0x30 }
      - { series: 'proofbay_device_restarts_total', values: 1x30 }
      - { series: 'cuzk_queue_depth', values: 5x30 }
      - { series: 'cuzk_proofs_completed_total', values: 0+5x30 }
      - { series: 'proofbay_jobs_refused_total', values: 0x30 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 30m, exp_samples: [] }

  - name: with everything wrong, every alert fires
    interval: 1m
    input_series:
      - { series: 'up{job="proofbay"}', values: 0x30 }
      - { series: 'proofbay_healthy', values: 0x30 }
      - { series: 'cuzk_proofs_failed{proof_kind="window_post"}', values: 0+1x30 }
      - { series: 'cuzk_proof_duration_seconds_sum{proof_kind="winning_post"}', values: 0+9x30 }
      - { series: 'cuzk_proof_duration_seconds_count{proof_kind="winning_post"}', values: 0+1x30 }
      - { series: 'proofbay_device_retired', values: 1x30 }
      - { series: 'proofbay_device_restarts_total', values: 0+1x30 }
      - { series: 'cuzk_queue_depth', values: 5x30 }
      - { series: 'cuzk_proofs_completed_total', values: 7x30 }
      - { series: 'proofbay_jobs_refused_total', values: 0+1x30 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples: [{ labels: '{}', value: 8 }]
