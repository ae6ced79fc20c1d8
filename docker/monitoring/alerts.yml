# Prometheus alert rules for one Belfry deployment. Scrape each worker by itself, as the job `belfry`.
groups:
  - name: belfry-workers
    rules:
      - alert: BelfryDown
        expr: absent(belfry_ready == 1)
        for: 2m
        labels: { severity: page }
        annotations:
          summary: No worker is serving.
          description: Run `belfry doctor`. Input waits in Kafka meanwhile.

      - alert: BelfryWorkerNotServing
        expr: up{job="belfry"} == 0 or belfry_ready == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} is not serving."
          description: The other workers take its partitions. Its log says why.

      - alert: BelfryWorkPaused
        expr: belfry_faults{kind=~"agent_paused|topic_refused|template_unreadable|consent_behind"} > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} is holding work back: {{ $labels.kind }}."
          description: The dashboard and the worker's log give the cause. The work waits in Kafka.

      - alert: BelfryFault
        expr: belfry_faults{kind!~"agent_paused|topic_refused|template_unreadable|consent_behind"} > 0
        for: 2m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.kind }}."
          description: The dashboard and the worker's log give the cause.

      - alert: BelfryKafkaErrors
        expr: increase(belfry_recoveries_total[10m]) > 20
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} keeps meeting broker errors."
          description: Each one makes it redo its uncommitted work. Look at the brokers.

      - alert: BelfryUrgentBacklog
        expr: >-
          sum by (topic) (
            belfry_runnable_lag_records{topic=~".*-transactional|user-updates|delivery-receipts"}
          ) > 5000
        for: 3m
        labels: { severity: page }
        annotations:
          summary: "Urgent work is waiting in {{ $labels.topic }}."
          description: No provider is holding it back, so add workers.

      - alert: BelfryFallingBehind
        expr: >-
          sum by (topic) (belfry_runnable_lag_records) > 100000
          and sum by (topic) (deriv(belfry_runnable_lag_records[10m])) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "The backlog of {{ $labels.topic }} keeps growing."
          description: Add workers, up to the number of partitions.

      - alert: BelfryTimersLate
        expr: max by (topic) (belfry_timer_lateness_seconds) > 60
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Timers of {{ $labels.topic }} are {{ $value | humanizeDuration }} late."
          description: Windows, schedules and retries are overdue. Add workers.

  - name: belfry-delivery
    rules:
      - alert: BelfryUrgentMessagesHeld
        expr: max by (channel) (belfry_held_seconds{priority="transactional", reason!="paused"}) > 120
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "Transactional messages have been held for {{ $value | humanizeDuration }}."
          description: The dashboard says for whom, and gives the provider's last error.

      - alert: BelfryProviderFailing
        expr: min by (provider) (belfry_provider_breaker{state="closed"}) == 0
        for: 3m
        labels: { severity: page }
        annotations:
          summary: "The circuit breaker of {{ $labels.provider }} is open."
          description: Its messages fail over, or wait until their deadline. Run `belfry doctor`.

      - alert: BelfryCredentialsRefused
        expr: sum by (provider) (rate(belfry_status_events_total{reason="bad_credentials"}[2m])) > 0
        for: 3m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.provider }} refuses Belfry's credentials or setup."
          description: Messages are kept until their deadline. Run `belfry doctor`.

      - alert: BelfryProviderLeftPaused
        expr: max by (provider) (belfry_provider_paused) == 1
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.provider }} has been paused for an hour."
          description: Deadlines keep running. `belfry resume --provider NAME` lifts the pause.

      - alert: BelfryDeliveriesFailing
        expr: >-
          sum by (channel) (
            rate(belfry_status_events_total{status=~"failed|bounced|unknown|expired",channel!=""}[10m])
          )
          / (sum by (channel) (
            rate(belfry_status_events_total{status=~"sent|failed|bounced|unknown|expired"}[10m])
          ) > 0.1)
          > 0.05
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.channel }} messages are failing."
          description: The logs and `belfry dlq list` give the providers' codes.

      - alert: BelfryTransactionalSlow
        expr: >-
          histogram_quantile(0.99, sum by (channel, le) (
            rate(belfry_send_latency_seconds_bucket{priority="transactional"}[5m])
          )) > 5
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "Transactional {{ $labels.channel }} takes {{ $value | humanizeDuration }} at p99."
          description: Look at lag and at the provider. Messages sent with `scheduleAt` count as slow.

      - alert: BelfryRequestsRejected
        expr: sum by (reason) (rate(belfry_status_events_total{status="rejected"}[10m])) > 0.1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "Requests from Kafka are being rejected as {{ $labels.reason }}."
          description: Their producer gets no reply. The status topic names the caller.

      - alert: BelfryDeadLetters
        expr: max(delta(belfry_dead_letters_end_offset[30m])) > 0
        labels: { severity: ticket }
        annotations:
          summary: There are new dead letters.
          description: "`belfry dlq list --since 1h` shows them."
