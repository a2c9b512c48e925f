# Rules for Prometheus. List this file under `rule_files`.
groups:
  - name: shiftbell
    rules:
      - alert: ScheduleNeedsAttention
        expr: shiftbell_schedule_state{state=~"failing|overdue|blocked|unplaced"} == 1
        for: 2m
        annotations:
          summary: "{{ $labels.schedule }} is {{ $labels.state }} in {{ $labels.env }}"
      - alert: TicksMissed
        expr: increase(shiftbell_runs_total{outcome="missed"}[1h]) > 0
        annotations:
          summary: "{{ $labels.schedule }} missed ticks in {{ $labels.env }}"
      - alert: AgentOutOfTouch
        expr: time() - shiftbell_agent_last_contact_timestamp_seconds > 1800
        annotations:
          summary: "{{ $labels.agent }} has been out of touch for half an hour"
      - alert: AgentStoreNearlyFull
        expr: shiftbell_agent_backlog > 0 and shiftbell_agent_disk_used_bytes > 0.9 * shiftbell_agent_disk_budget_bytes
        for: 15m
        annotations:
          summary: "{{ $labels.agent }} has a backlog and little room for it"
      - alert: AlertsNotDelivered
        expr: shiftbell_alerts_waiting > 0
        for: 15m
        annotations:
          summary: "Alerts to {{ $labels.alert }} are not getting through"
