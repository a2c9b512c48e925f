# Keeps one archive of the host's settings for each day of the week.
apiVersion: shiftbell/v1
kind: schedule
metadata: { name: backup, project: factory }
spec:
  description: Archive the host's settings
  cron: "{{backup-cron}}"
  variableDefaults:
    backup-cron: "0 * * * * ?"  # in production, set it to something like "0 0 2 * * ?"
  catchUpWindow: 12h  # a host that was off at the time still makes its backup
  timeout: 30m
  command: sh
  args:
    - -ec
    - |
      umask 077
      folder="${XDG_CACHE_HOME:-$HOME/.cache}/shiftbell-example"
      archive="$folder/settings-$(date -u +%a).tar.gz"
      mkdir -p "$folder"
      tar -czf "$archive.part" -C /etc hosts passwd
      mv "$archive.part" "$archive"
      echo "Wrote $(wc -c < "$archive") bytes to $archive."
