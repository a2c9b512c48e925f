# Fails when the disk is fuller than the limit, which each environment can set for itself.
apiVersion: shiftbell/v1
kind: schedule
metadata: { name: disk-check, project: factory }
spec:
  description: Warn before the disk fills up
  cron: "0/5 * * * * ?"
  singleton: false  # every host checks its own disk
  variableDefaults: { disk-limit: 95 }
  env: { LIMIT: "{{disk-limit}}" }
  command: sh
  args:
    - -c
    - |
      used=$(df -P . | awk 'NR == 2 { print $5 + 0 }')
      echo "The disk is $used% full."
      [ "$used" -le "$LIMIT" ] || { echo "over the limit of $LIMIT%" >&2; exit 1; }
