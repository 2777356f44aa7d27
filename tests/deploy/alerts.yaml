# Cases for `promtool test rules`. Each has series that must raise its alert, and others that must not.
rule_files: [../../deploy/alerts.yaml]
tests:
  - name: a shadow does not hide that the last replica is down
    interval: 1m
    input_series:
      - {series: 'up{job="sternpost", instance="a"}', values: 0x30}
      - {series: 'up{job="sternpost", instance="b"}', values: 1x10 0x20}
      - {series: 'up{job="sternpost-shadow"}', values: 1x30}
    promql_expr_test:
      - expr: count(ALERTS{alertname="SternpostDown", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count(ALERTS{alertname="SternpostDown", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{}', value: 1}]
  - name: a standby is not leaderless
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="sternpost", name="held", instance="a"}', values: 0x10}
      - {series: 'leader_election_master_status{job="sternpost", name="held", instance="b"}', values: 1x10}
      - {series: 'leader_election_master_status{job="sternpost", name="free", instance="a"}', values: 0x10}
    promql_expr_test:
      - expr: count by (name) (ALERTS{alertname="SternpostLeaderless", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{name="free"}', value: 1}]
  - name: a controller that nobody leads, or whose last replica is gone, runs nowhere
    interval: 1m
    input_series:
      - {series: 'sternpost_controller_leading{job="sternpost", controller="handed-over", instance="a"}', values: 1x5 stale}
      - {series: 'sternpost_controller_leading{job="sternpost", controller="handed-over", instance="b"}', values: 0x8 1x30}
      - {series: 'sternpost_controller_leading{job="sternpost", controller="unled", instance="b"}', values: 0x30}
      - {series: 'sternpost_controller_leading{job="sternpost", controller="gone", instance="a"}', values: 1x5 stale}
    promql_expr_test:
      - expr: count by (controller) (ALERTS{alertname="SternpostControllerRunsNowhere", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (controller) (ALERTS{alertname="SternpostControllerRunsNowhere", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{controller="unled"}', value: 1}, {labels: '{controller="gone"}', value: 1}]
  - name: a guard trips
    interval: 1m
    input_series:
      - {series: 'sternpost_attach_detach_stopped_by_guard{job="sternpost"}', values: 0 0 1}
    promql_expr_test:
      - expr: count(ALERTS{alertname="SternpostAttachDetachStopped", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count(ALERTS{alertname="SternpostAttachDetachStopped", alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{}', value: 1}]
  - name: only a recent foreign write counts
    interval: 1m
    input_series:
      - {series: 'sternpost_foreign_writes_total{job="sternpost", kind="old"}', values: 0 1x30}
      - {series: 'sternpost_foreign_writes_total{job="sternpost", kind="new"}', values: 0x25 1x5}
    promql_expr_test:
      - expr: count by (kind) (ALERTS{alertname="SternpostForeignWrite", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{kind="new"}', value: 1}]
  - name: a certificate has 29 days left, and another 31
    interval: 1m
    input_series:
      - {series: 'sternpost_client_certificate_expiration_timestamp_seconds{job="sternpost", instance="a"}', values: 2505600x1}
      - {series: 'sternpost_client_certificate_expiration_timestamp_seconds{job="sternpost", instance="b"}', values: 2678400x1}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SternpostCertificateExpiring", alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{instance="a"}', value: 1}]
  - name: requests fail, but conflicts and a shadow's refusals are no failures
    interval: 1m
    input_series:
      - {series: 'rest_client_requests_total{job="sternpost", instance="refused", code="403"}', values: 0+10x30}
      - {series: 'rest_client_requests_total{job="sternpost", instance="cut-off", code="<error>"}', values: 0+10x30}
      - {series: 'rest_client_requests_total{job="sternpost", instance="fine", code="409"}', values: 0+100x30}
      - {series: 'rest_client_requests_total{job="sternpost", instance="fine", code="500"}', values: 0+1x30}
      - {series: 'rest_client_requests_total{job="sternpost", instance="shadow", code="403"}', values: 0+10x30}
      - {series: 'sternpost_shadow_open_comparisons{job="sternpost", instance="shadow"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SternpostRequestsFailing", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="refused"}', value: 1}, {labels: '{instance="cut-off"}', value: 1}]
  - name: scheduling errors must persist
    interval: 1m
    input_series:
      - {series: 'scheduler_schedule_attempts_total{job="sternpost", result="unschedulable"}', values: 0+5x40}
      - {series: 'scheduler_schedule_attempts_total{job="sternpost", result="error"}', values: 0 1x20 2+1x20}
    promql_expr_test:
      - expr: count(ALERTS{alertname="SternpostSchedulingErrors", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count(ALERTS{alertname="SternpostSchedulingErrors", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{}', value: 1}]
  - name: neither a standby's pods nor unschedulable ones are a backlog
    interval: 1m
    input_series:
      - {series: 'scheduler_pending_pods{job="sternpost", instance="leader", queue="active"}', values: 0x20 500x20}
      - {series: 'scheduler_pending_pods{job="sternpost", instance="leader", queue="unschedulable"}', values: 500x40}
      - {series: 'scheduler_pending_pods{job="sternpost", instance="standby", queue="active"}', values: 500x40}
      - {series: 'sternpost_controller_leading{job="sternpost", instance="leader", controller="scheduler"}', values: 1x40}
      - {series: 'sternpost_controller_leading{job="sternpost", instance="standby", controller="scheduler"}', values: 0x40}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SternpostSchedulingBacklog", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertname="SternpostSchedulingBacklog", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{instance="leader"}', value: 1}]
  - name: a burst of keys is no backlog
    interval: 1m
    input_series:
      - {series: 'workqueue_depth{job="sternpost", name="burst"}', values: 0x10 5000x10}
      - {series: 'workqueue_depth{job="sternpost", name="stuck"}', values: 500x20}
    promql_expr_test:
      - expr: count by (name) (ALERTS{alertname="SternpostWorkqueueBacklog", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{name="stuck"}', value: 1}]
  - name: one migration succeeds, and the next fails
    interval: 1m
    input_series:
      - {series: 'sternpost_storage_migrations_total{job="sternpost", result="succeeded"}', values: 0 1x10}
      - {series: 'sternpost_storage_migrations_total{job="sternpost", result="failed"}', values: 0x5 1x5}
    promql_expr_test:
      - expr: count(ALERTS{alertname="SternpostMigrationFailed", alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count(ALERTS{alertname="SternpostMigrationFailed", alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{}', value: 1}]
