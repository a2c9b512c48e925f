# shiftbell run examples/route
apiVersion: shiftbell/v1
kind: integration
metadata: { name: heartbeat, project: examples }
spec:
  singleton: true
  timeout: 1m
  variableDefaults:
    heartbeat-cron: "0 * * * * ?"
