# Prometheus rules. docs/operating.md says what to do about each alert.
groups:
  - name: lorakiln-server
    rules:
      - alert: LorakilnDown
        expr: absent(up{job="lorakiln-server"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No server can be scraped: all are down, or Prometheus has a wrong key."}

      - alert: LorakilnReplicaDown
        expr: up{job="lorakiln-server"} == 0
        for: 20m  # longer than the startup probe waits
        labels: {severity: warning}
        annotations: {summary: "The server {{ $labels.instance }} can't be scraped."}

      - alert: LorakilnStoreUnreachable
        expr: lorakiln_store_up == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} can't read the store's latest snapshot."}

      - alert: LorakilnModelMissing
        expr: lorakiln_model_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} isn't ready, since it can't load ask.{{ $labels.role }}."}

      - alert: LorakilnKeysStale
        expr: lorakiln_keys_up == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} can't load its keys file, so a revoked key still works."}

      - alert: LorakilnVllmDown
        expr: lorakiln_adapter_endpoint_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} can't decode on vLLM, so `auto` only reads."}

      - alert: LorakilnVllmFailing
        expr: >-
          sum(rate(lorakiln_adapter_endpoint_failed_total[10m]))
          > 0.05 * sum(rate(lorakiln_adapter_endpoint_decoded_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "vLLM fails over one prompt in 20, and may lack the store's adapters."}

      # By time, since a rebuilt store's numbers start again.
      - alert: LorakilnSnapshotStuck
        expr: >-
          lorakiln_snapshot_created_timestamp_seconds
          < on (job) group_left () max by (job) (lorakiln_snapshot_created_timestamp_seconds)
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} serves an older snapshot than another server."}

      # A bake that finds no change commits nothing, so fit this to how often your documents change.
      - alert: LorakilnSnapshotOld
        expr: time() - max(lorakiln_snapshot_created_timestamp_seconds) > 14 * 86400
        labels: {severity: info}
        annotations: {summary: "The servers have seen no new snapshot for 14 days."}

      - alert: LorakilnErrors
        expr: >-
          sum(rate(lorakiln_requests_total{route=~"/v1/.*", status=~"5.."}[5m]))
          / sum(rate(lorakiln_requests_total{route=~"/v1/.*"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $value | humanizePercentage }} of requests fail with a 5xx."}

      - alert: LorakilnOverloaded
        expr: >-
          sum(rate(lorakiln_requests_total{route=~"/v1/.*", status="429"}[5m]))
          / sum(rate(lorakiln_requests_total{route=~"/v1/.*"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanizePercentage }} of requests get a 429."}

      - alert: LorakilnSlow
        expr: >-
          histogram_quantile(0.95, sum by (le) (rate(
          lorakiln_request_seconds_bucket{route=~"/v1/(chat/completions|completions|responses)"}[10m]
          ))) > 10
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of answers take more than 10 s."}

      - alert: LorakilnAbstaining
        expr: >-
          sum(increase(lorakiln_answers_total{outcome="abstained"}[1h]))
          / (sum(increase(lorakiln_answers_total[1h])) >= 20)
          - sum(increase(lorakiln_answers_total{outcome="abstained"}[7d]))
          / sum(increase(lorakiln_answers_total[7d])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The last hour's share of abstentions is 20 points above the week's."}

      - alert: LorakilnQuestionsDropped
        expr: increase(lorakiln_question_log_dropped_total[30m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} dropped rows of the question log."}

  # These read kube-state-metrics. Without the CronJobs, delete this group.
  - name: lorakiln-jobs
    rules:
      - alert: LorakilnJobFailed
        expr: >-
          kube_cronjob_status_last_schedule_time{cronjob=~"lorakiln-(nightly|gc)"}
          unless kube_cronjob_status_last_successful_time >= kube_cronjob_status_last_schedule_time
          unless kube_cronjob_status_active > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The last run of {{ $labels.cronjob }} failed."}

      # A day, and the 8 hours that a run may take.
      - alert: LorakilnBakeMissing
        expr: >-
          absent(time() - (kube_cronjob_status_last_successful_time{cronjob="lorakiln-nightly"}
          or kube_cronjob_created{cronjob="lorakiln-nightly"}) < 32 * 3600)
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "No nightly bake is known to have succeeded in 32 hours."}
