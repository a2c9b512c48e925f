# Asks a URL whether it is up, and tries twice more before it counts as a failure.
apiVersion: shiftbell/v1
kind: schedule
metadata: { name: url-probe, project: factory }
spec:
  description: Check that a web service answers
  every: 15s
  variableDefaults:
    # The hub that `shiftbell dev` starts. With another --listen, add --set probe-url=URL.
    probe-url: http://127.0.0.1:8470/healthz
  timeout: 5s
  retries: 2
  retryDelays: [1s, 2s]
  command: python3
  args:
    - -c
    - |
      import sys, urllib.request
      try:
          print(sys.argv[1], "answered", urllib.request.urlopen(sys.argv[1]).status)
      except OSError as error:
          sys.exit(f"{sys.argv[1]} is down: {error}")
    - "{{probe-url}}"
