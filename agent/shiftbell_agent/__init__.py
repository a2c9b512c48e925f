"""Fires schedules on one host, and keeps what happened until the hub has it."""
