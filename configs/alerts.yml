# Prometheus rules, for a scrape job named proofbay on each daemon's status_listen.
# Each runbook annotation is a path in the checkout, and in the folder that the host's archive unpacks to.
groups:
  - name: proofbay
    rules:
      - alert: ProofbayDown
        expr: up{job="proofbay"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The daemon does not answer.
          description: Read the end of its log, and start it. proofbay jobs --failed --state-dir DIR works without a daemon.
          runbook: docs/guides/runbook.md#the-daemon-is-down

      - alert: ProofbayCannotProve
        expr: proofbay_healthy == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No device can work.
          description: Leave the daemon running, and run proofbay status for the last fault. After a repair, run proofbay reload.
          runbook: docs/guides/runbook.md#no-card-works

      - alert: ProofbayPostNotReady
        expr: proofbay_ready{proof_kind=~".*_post"} == 0 and proofbay_served == 1
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.proof_kind }} cannot be proved now."
          description: Run proofbay status, which gives the cause and its remedy.
          runbook: docs/guides/runbook.md#a-kind-is-not-ready

      - alert: ProofbaySealingNotReady
        expr: >
          proofbay_ready{proof_kind!~".*_post"} == 0 and proofbay_served == 1
          unless ignoring (proof_kind) proofbay_draining == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.proof_kind }} cannot be proved now."
          description: Run proofbay status, which gives the cause and its remedy.
          runbook: docs/guides/runbook.md#a-kind-is-not-ready

      - alert: ProofbayServesNothing
        expr: sum without (proof_kind) (proofbay_served) == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The daemon has found no key.
          description: Check that srs.param_cache is mounted, or run proofbay params fetch.
          runbook: docs/guides/runbook.md#a-key-is-missing-or-damaged

      - alert: ProofbayStillDrained
        expr: proofbay_draining == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The daemon has held sealing work back for half an hour.
          description: Run proofbay resume, unless the drain is intended.
          runbook: docs/guides/runbook.md#the-daemon-is-still-drained

      - alert: ProofbayPostFailed
        expr: increase(cuzk_proofs_failed{proof_kind=~"window_post|winning_post"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: A PoSt has failed.
          description: Run proofbay jobs --failed, and jobs show ID, for the sectors or the device at fault.
          runbook: docs/guides/runbook.md#a-post-has-failed

      - alert: ProofbayPostAbandoned
        expr: increase(proofbay_posts_abandoned_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: A {{ $labels.proof_kind }} was given up before it had a proof.
          description: Run proofbay jobs --failed, which says what it was waiting for.
          runbook: docs/guides/runbook.md#a-post-was-late-or-given-up

      - alert: ProofbayPostRefused
        expr: increase(proofbay_posts_refused_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: A {{ $labels.proof_kind }} was refused.
          description: Search the log for "refused a job", which names the limit to raise.
          runbook: docs/guides/runbook.md#jobs-are-refused

      - alert: ProofbayPostLate
        expr: increase(proofbay_posts_late_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: A {{ $labels.proof_kind }} took over a third of the time that the chain allows.
          description: Run proofbay jobs show ID to see where the time went. If the job waited for its key, add the circuit to srs.preload.
          runbook: docs/guides/runbook.md#a-post-was-late-or-given-up

      - alert: ProofbayWinningPostSlow
        expr: >
          increase(cuzk_proof_duration_seconds_sum{proof_kind="winning_post"}[1h])
          / increase(cuzk_proof_duration_seconds_count{proof_kind="winning_post"}[1h]) > 5
        labels: { severity: warning }
        annotations:
          summary: WinningPoSts take over 5 s of their 30.
          description: Check with proofbay status that a card proves them, or give them one with gpus.reserve.
          runbook: docs/guides/runbook.md#winningposts-are-slow

      - alert: ProofbayBackupUsed
        expr: increase(proofbay_backups_started_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: A WinningPoSt was late or had no sound device, and was also started elsewhere.
          description: Run proofbay jobs show ID for the device that held it up, and check that card.
          runbook: docs/guides/runbook.md#winningposts-are-slow

      - alert: ProofbayStandbyDown
        expr: proofbay_standby_down == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A late WinningPoSt could not be proved on the CPU.
          description: Search the log for standby, fix the cause, and run proofbay reload.
          runbook: docs/guides/runbook.md#the-standby-is-down

      - alert: ProofbayDeviceRetired
        expr: max_over_time(proofbay_device_retired[10m]) == 1
        labels: { severity: warning }
        annotations:
          summary: A device kept failing, and gets no work.
          description: Run proofbay status for its last fault. Repair it, or leave it out of gpus.devices.
          runbook: docs/guides/runbook.md#a-card-keeps-failing

      - alert: ProofbayWorkerRestarts
        expr: increase(proofbay_device_restarts_total[30m]) > 3
        labels: { severity: warning }
        annotations:
          summary: A device's worker keeps dying.
          description: Look for Xid errors and the OOM killer in dmesg. After a swap, run proofbay backend rollback.
          runbook: docs/guides/runbook.md#a-card-keeps-failing

      - alert: ProofbayProbeFailed
        expr: increase(proofbay_probes_failed_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: An idle worker was frozen or wrong, and was replaced.
          description: Look for Xid errors in dmesg, and run proofbay-conformance on that card.
          runbook: docs/guides/runbook.md#a-card-keeps-failing

      - alert: ProofbayRetries
        expr: increase(proofbay_attempts_failed_total[30m]) > 3
        labels: { severity: warning }
        annotations:
          summary: Device {{ $labels.device }} keeps failing partitions.
          description: Run proofbay jobs show ID for the causes. If it is memory, stop other programs on that card.
          runbook: docs/guides/runbook.md#a-card-keeps-failing

      - alert: ProofbayQueueStuck
        expr: >
          min_over_time(cuzk_queue_depth[15m]) > 0
          and increase(cuzk_proofs_completed_total[15m]) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Jobs wait, and none completes.
          description: Run proofbay jobs, which says what each waits for.
          runbook: docs/guides/runbook.md#jobs-wait-too-long

      - alert: ProofbayJobNearDeadline
        expr: proofbay_oldest_job_age_seconds > 1200
        labels: { severity: warning }
        annotations:
          summary: A {{ $labels.proof_kind }} job has used 20 of the 30 minutes that Curio allows.
          description: Lower Curio's MaxPending, or add a card. proofbay jobs says what it waits for.
          runbook: docs/guides/runbook.md#jobs-wait-too-long

      - alert: ProofbayRefusesJobs
        expr: increase(proofbay_jobs_refused_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Too many calls are held, or a request cannot wait on disk.
          description: Lower Curio's MaxPending, or add a machine.
          runbook: docs/guides/runbook.md#jobs-are-refused

      - alert: ProofbayKeyFailed
        expr: increase(proofbay_key_failures_total[30m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A key could not be read or used.
          description: Run proofbay status for the file and the cause, and proofbay params check on it.
          runbook: docs/guides/runbook.md#a-key-is-missing-or-damaged

      - alert: ProofbayKeysTakeTurns
        expr: increase(proofbay_key_reads_total[1h]) > 12
        labels: { severity: warning }
        annotations:
          summary: Keys are read again and again, since they do not fit in memory together.
          description: Prepare the keys, raise memory.total_budget, or split the kinds over two machines.
          runbook: docs/guides/runbook.md#keys-take-turns

      - alert: ProofbayReloadFailed
        expr: proofbay_last_reload_succeeded == 0
        labels: { severity: warning }
        annotations:
          summary: The config file was refused, and a restart would fail too.
          description: proofbay status shows the cause. Correct the file, and run proofbay reload.
          runbook: docs/guides/runbook.md#a-reload-was-refused

      - alert: ProofbayBackendFallback
        expr: proofbay_backend_fallback == 1
        labels: { severity: critical }
        annotations:
          summary: The backend cannot start, and the last good copy serves.
          description: Run proofbay status for the cause. Repair the library, and run proofbay backend swap.
          runbook: docs/guides/runbook.md#the-last-good-copy-is-serving

      - alert: ProofbaySwapUndone
        expr: increase(proofbay_swaps_total{outcome!="swapped"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: A new backend has failed to start, or was rolled back.
          description: proofbay status shows the cause of a rollback, and the log that of a refused swap. Send the cause to the library's vendor.
          runbook: docs/guides/runbook.md#a-new-backend-was-refused-or-rolled-back

      - alert: ProofbayVersionsDiffer
        expr: >
          count(count by (version) (proofbay_build_info)) > 1
          or count(count by (name, sha256) (proofbay_backend_info)) > 1
        for: 30m
        labels: { severity: info }
        annotations:
          summary: The daemons do not all run one version and one backend.
          description: Finish the upgrade or the swap on the other machines, unless the difference is intended.
          runbook: docs/guides/runbook.md#the-machines-run-different-versions

      - alert: ProofbayHistoryLost
        expr: increase(proofbay_history_errors_total[30m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Jobs go on, but their history is not being kept.
          description: Free space under daemon.state_dir, or repair its disk. The log has the cause.
          runbook: docs/guides/runbook.md#the-history-is-not-being-kept
