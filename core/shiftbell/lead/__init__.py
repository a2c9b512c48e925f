"""One copy at a time, as pure machines that the agent, the hub and the simulator all drive.

A leader runs a tick only after the hub, or its one possible successor, has durably given that
tick up. Whoever drives these commits each changed value before sending anything that follows
from it. The numbered rules are those of docs/one-copy.md.
"""
