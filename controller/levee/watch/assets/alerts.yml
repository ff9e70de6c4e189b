# Alert rules for Levee. They expect the scrape job to be named "levee".
groups:
  - name: levee
    rules:
      - alert: LeveeDown
        expr: up{job="levee"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The controller at {{ $labels.instance }} does not answer.
          description: The data plane goes on, but nothing learns, bans or records.

      - alert: LeveeNotProtecting
        expr: levee_protected == 0 unless levee_standing_by == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Levee at {{ $labels.instance }} does not protect as configured.
          description: Run `levee status` for the cause.

      - alert: LeveeAttack
        expr: levee_attack == 1 unless on (job, instance, service) levee_service_info{mode="observe"}
        labels: {severity: warning}
        annotations:
          summary: An attack ({{ $labels.kind }}) on {{ $labels.service }} is being met.
          description: See `levee top` and `levee events`.

      - alert: LeveeAttackOnlyObserved
        expr: levee_attack == 1 and on (job, instance, service) levee_service_info{mode="observe"}
        labels: {severity: critical}
        annotations:
          summary: An attack ({{ $labels.kind }}) on {{ $labels.service }} is not being stopped.
          description: Set the service's mode to "auto", and run `levee reload`.

      - alert: LeveeTableNearlyFull
        expr: levee_table_entries / levee_table_capacity > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The table {{ $labels.table }} is {{ $value | humanizePercentage }} full.

      - alert: LeveeFlowTableFull
        expr: levee_service_flow_table_full == 1
        labels: {severity: critical}
        annotations:
          summary: Connections to {{ $labels.service }} find no room in the flow table.

      - alert: LeveeRepliesBypass
        expr: levee_service_bypassed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Replies of {{ $labels.service }} bypass the switch, so it cannot splice.

      - alert: LeveeNoticesFailing
        expr: increase(levee_notice_failures_total[10m]) > 2
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.receiver }} is not being told of attacks.
          description: Run `levee events --test` for the cause.
