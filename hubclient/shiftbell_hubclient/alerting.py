"""Where alerts go."""

from shiftbell.api import alerting
from shiftbell_hubclient.transport import Transport, method


class Alerting(Transport):
    add_alert = method(alerting.AddAlert)
    alerts = method(alerting.ListAlerts)
    test_alert = method(alerting.TryAlert)
    remove_alert = method(alerting.RemoveAlert)
    set_grace = method(alerting.SetGrace)
