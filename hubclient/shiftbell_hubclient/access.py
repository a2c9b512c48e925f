"""Tokens and environments."""

from shiftbell.api import access
from shiftbell_hubclient.transport import Transport, method


class Access(Transport):
    who_am_i = method(access.WhoAmI)
    create_token = method(access.CreateToken)
    tokens = method(access.ListTokens)
    revoke_token = method(access.RevokeToken)
    enrol = method(access.Enrol)
    create_environment = method(access.CreateEnvironment)
    set_environment = method(access.SetEnvironment)
    environments = method(access.ListEnvironments)
