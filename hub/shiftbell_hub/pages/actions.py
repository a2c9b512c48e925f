"""What the buttons do. Each is the API's own request, so the same roles and audit apply."""

from aiohttp import web

from shiftbell.api.deploying import Pause, Resume, Rollback
from shiftbell.api.working import Cancel, Invoke
from shiftbell.errors import ConflictError, InvalidError, NotFoundError, UnavailableError
from shiftbell.units import parse_duration
from shiftbell_hub.endpoints import perform
from shiftbell_hub.pages.paths import run_page, schedule_page
from shiftbell_hub.pages.rendering import redirect
from shiftbell_hub.pages.serving import back_to
from shiftbell_hub.pages.visit import Visit, form_of

_REFUSALS = (ConflictError, InvalidError, NotFoundError, UnavailableError)


async def act_on_schedule(visit: Visit) -> web.Response:
    hub, caller, env = visit.hub, visit.caller, visit.env
    name, form = visit.request.match_info["name"], await form_of(visit.request)
    request: Pause | Resume | Rollback
    try:
        match form.get("action"):
            case "invoke":
                invoked = await perform(hub, caller, Invoke(name, env))
                return redirect(run_page(invoked.run_id))
            case "pause":
                span = form.get("span")
                request = Pause(name, env, parse_duration(span) if span else None)
            case "resume":
                request = Resume(name, env)
            case "rollback":
                request = Rollback(name, env)
            case _:
                raise InvalidError("The action must be invoke, pause, resume or rollback.")
        change = await perform(hub, caller, request)
    except _REFUSALS as error:
        return back_to(schedule_page(env, name), str(error), refused=True)
    return back_to(schedule_page(env, name), " ".join([change.message, *change.warnings]))


async def cancel_run(visit: Visit) -> web.Response:
    run_id = visit.request.match_info["run_id"]
    try:
        cancelled = await perform(visit.hub, visit.caller, Cancel(run_id))
    except _REFUSALS as error:
        return back_to(run_page(run_id), str(error), refused=True)
    return back_to(run_page(run_id), cancelled.message)
