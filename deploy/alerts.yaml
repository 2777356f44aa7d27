# Prometheus rules for one cluster, scraped as the job "sternpost". prometheus.yaml keeps a shadow in another job.
groups:
  - name: sternpost
    rules:
      - alert: SternpostDown
        expr: absent(up{job="sternpost"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, so its controllers may not be running.
      - alert: SternpostLeaderless
        expr: max by (name) (leader_election_master_status{job="sternpost"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica holds the Lease {{ $labels.name }}. See who does.
      # Looking back a day also catches a controller whose last replica is gone.
      - alert: SternpostControllerRunsNowhere
        expr: |
          max by (controller) (max_over_time(sternpost_controller_leading{job="sternpost"}[1d]))
            unless max by (controller) (sternpost_controller_leading{job="sternpost"} == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No replica runs {{ $labels.controller }}. `sternpost status` says whether a stock one does.
      - alert: SternpostAttachDetachStopped
        expr: max(sternpost_attach_detach_stopped_by_guard{job="sternpost"}) == 1
        labels: {severity: critical}
        annotations:
          summary: Sternpost stopped attaching volumes, because the stock controller is running too.
      - alert: SternpostForeignWrite
        expr: sum by (controller, kind) (increase(sternpost_foreign_writes_total{job="sternpost"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A former leader or another program made a {{ $labels.kind }} write. The log names the object.
      - alert: SternpostCertificateExpiring
        expr: sternpost_client_certificate_expiration_timestamp_seconds{job="sternpost"} - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: The client certificate on {{ $labels.instance }} expires within 30 days.
      # A shadow is forbidden Secrets and custom resources on purpose.
      - alert: SternpostRequestsFailing
        expr: |
          sum by (instance) (
            rate(rest_client_requests_total{job="sternpost", code=~"401|5..|<error>"}[5m])
              or (rate(rest_client_requests_total{job="sternpost", code="403"}[5m])
                unless on (instance) sternpost_shadow_open_comparisons)
          ) / sum by (instance) (rate(rest_client_requests_total{job="sternpost"}[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the API requests from {{ $labels.instance }} fail.
      - alert: SternpostSchedulingErrors
        expr: sum(rate(scheduler_schedule_attempts_total{job="sternpost", result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Scheduling attempts keep ending in errors. The pods' events give the cause.
      - alert: SternpostSchedulingBacklog
        expr: sum by (instance) (scheduler_pending_pods{job="sternpost", queue="active"}) > 100
          and on (instance) sternpost_controller_leading{job="sternpost", controller="scheduler"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 100 pods keep waiting for an attempt on {{ $labels.instance }}.
      - alert: SternpostWorkqueueBacklog
        expr: max by (name) (workqueue_depth{job="sternpost"}) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 100 keys keep waiting in the queue {{ $labels.name }}.
      - alert: SternpostMigrationFailed
        expr: sum(increase(sternpost_storage_migrations_total{job="sternpost", result="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A storage migration failed. Keep the old key or version until one succeeds.
