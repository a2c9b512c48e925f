# Fails on purpose, to show what a failure looks like in the logs, the status and the pages.
apiVersion: shiftbell/v1
kind: schedule
metadata: { name: label-printer, project: factory }
spec:
  description: Print the shift's labels (fails on purpose)
  cron: "10/30 * * * * ?"
  command: sh
  args:
    - -c
    - |
      echo "Sending 12 labels to the printer on line 3."
      echo "the printer is out of paper" >&2
      exit 3
