"""Running a schedule now, cancelling a run, and the work queue."""

from shiftbell.api import working
from shiftbell_hubclient.transport import Transport, method


class Working(Transport):
    invoke = method(working.Invoke)
    cancel = method(working.Cancel)
    list_queue = method(working.ListQueue)
