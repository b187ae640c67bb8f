# Prometheus rules, for a scrape job named proofbay on each daemon's status_listen.
groups:
  - name: proofbay
    rules:
      - alert: ProofbayDown
        expr: up{job="proofbay"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The daemon does not answer.

      - alert: ProofbayCannotProve
        expr: proofbay_healthy == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No device can work. Run proofbay status for the last fault.

      - alert: ProofbayPostFailed
        expr: increase(cuzk_proofs_failed{proof_kind=~"window_post|winning_post"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: A PoSt has failed. The log names the sector or the device.

      - alert: ProofbayWinningPostSlow
        expr: >
          increase(cuzk_proof_duration_seconds_sum{proof_kind="winning_post"}[1h])
          / increase(cuzk_proof_duration_seconds_count{proof_kind="winning_post"}[1h]) > 5
        labels: { severity: warning }
        annotations:
          summary: WinningPoSts take over 5 s of their 30.

      - alert: ProofbayDeviceRetired
        expr: max_over_time(proofbay_device_retired[10m]) == 1
        labels: { severity: warning }
        annotations:
          summary: A device kept failing, and gets no work.

      - alert: ProofbayWorkerRestarts
        expr: increase(proofbay_device_restarts_total[30m]) > 3
        labels: { severity: warning }
        annotations:
          summary: A device's worker keeps dying.

      - alert: ProofbayQueueStuck
        expr: >
          min_over_time(cuzk_queue_depth[15m]) > 0
          and increase(cuzk_proofs_completed_total[15m]) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Jobs wait, and none completes.

      - alert: ProofbayRefusesJobs
        expr: increase(proofbay_jobs_refused_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The queue is full. Lower Curio's MaxPending, or add a machine.
