"""Other ways of writing a schedule: functions, routes and pipelines.

Each translator loads only when a document needs it.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shiftbell.documents.source import Source
    from shiftbell.schedule import Schedule


def translate(source: Source) -> list[Schedule]:
    """The schedules that a document stands for. What is wrong with it goes into its problems."""
    keys = source.data.keys() if isinstance(source.data, dict) else set()
    if isinstance(source.data, list):
        from shiftbell.forms.routes import route_schedules

        return route_schedules(source)
    if "kind" in keys:
        from shiftbell.forms.integration import check_integration

        check_integration(source)  # its schedules come from the routes beside it
    elif keys & {"input", "output", "filters"}:
        from shiftbell.forms.pipelines import pipeline_schedule

        return [pipeline_schedule(source)]
    elif "apps" in keys:
        from shiftbell.forms.functions import function_schedules

        return function_schedules(source)
    else:
        source.complain(
            (),
            "This is not a document (kind: schedule), a list of routes (- route:), "
            "a pipeline (input:) or a settings file (apps:).",
        )
    return []
