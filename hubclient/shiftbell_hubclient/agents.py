"""The agents that have joined."""

from shiftbell.api.agents import ListAgents, RemoveAgent
from shiftbell_hubclient.transport import Transport, method


class Agents(Transport):
    list_agents = method(ListAgents)
    remove_agent = method(RemoveAgent)
