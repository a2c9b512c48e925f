"""What `init --kind` writes. Each runs as it is, with no network."""

import re
import sys
from functools import partial
from keyword import iskeyword

_INTEGRATION = """\
apiVersion: shiftbell/v1
kind: integration
metadata:
  name: "{name}"
  project: "{project}"
spec:
  singleton: true  # one copy at a time, however many agents match
"""

_ROUTES = """\
- route:
    id: nightly
    from:
      uri: quartz:nightly
      parameters:
        cron: "0 0 2 * * ?"  # 02:00 UTC; the first field is the seconds
      steps:
        - setBody:
            constant: Hello from {name}
        # Your own steps go here, such as:
        # - to: http://127.0.0.1:8080/api/sync
        - to: direct:report

- route:
    id: report
    from:
      uri: direct:report
      steps:
        - log: "${{body}}"
"""

_PIPELINE = """\
name: "{name}"
project: "{project}"
input:
  schedule: "0 2 * * *"  # 02:00 UTC; without a schedule, the pipeline runs once
  # Your own input goes here: httpPolling, soapPolling, database or webhook.
  type: database
  driver: sqlite
  connectionString: ":memory:"
  query: SELECT 'Hello from {name}' AS greeting

# With no output, the records are printed.
# output:
#   type: httpRequest
#   endpoint: http://127.0.0.1:8080/api/records
"""

_SETTINGS = """\
project: "{project}"
# python: .venv/bin/python  # for apps with an environment of their own
apps:
  - {app}
"""

_SCHEDULES = '''\
from shiftbell import schedule


@schedule(interval="daily", at="02:00", name="{name}")
def {app}():
    """Runs at 02:00 UTC."""
    print("Hello from {name}")  # your own code goes here
'''


def _fill(files: dict[str, str], name: str, project: str) -> dict[str, str]:
    values = {"name": name, "project": project, "app": _app_name(name)}
    return {path.format_map(values): text.format_map(values) for path, text in files.items()}


def _app_name(name: str) -> str:
    """A name that Python can import, and that hides nothing of Python's own."""
    app = re.sub(r"\W", "_", name)
    taken = iskeyword(app) or app in {*sys.stdlib_module_names, "shiftbell", "print"}
    return f"app_{app}" if taken or not app.isidentifier() else app


# For each kind: from a name and a project to the text of each file, by its relative path.
TEMPLATES = {
    "route": partial(
        _fill, {"{name}/integration.yaml": _INTEGRATION, "{name}/routes.yaml": _ROUTES}
    ),
    "pipeline": partial(_fill, {"{name}.yaml": _PIPELINE}),
    "function": partial(
        _fill, {"{name}/settings.yaml": _SETTINGS, "{name}/{app}/schedules.py": _SCHEDULES}
    ),
}
