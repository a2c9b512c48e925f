"""The agent's side of one copy at a time. The rules themselves are in `shiftbell.lead`."""

from shiftbell_agent.leadership.part import Leadership

__all__ = ["Leadership"]
