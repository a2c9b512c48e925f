"""Applying, deploying, variables and secrets."""

from shiftbell.api import deploying
from shiftbell_hubclient.transport import Transport, method


class Deploying(Transport):
    apply = method(deploying.Apply)
    deploy = method(deploying.Deploy)
    undeploy = method(deploying.Undeploy)
    rollback = method(deploying.Rollback)
    pause = method(deploying.Pause)
    resume = method(deploying.Resume)
    versions = method(deploying.ListVersions)
    variables = method(deploying.ListVariables)
    set_variable = method(deploying.SetVariable)
    unset_variable = method(deploying.UnsetVariable)
