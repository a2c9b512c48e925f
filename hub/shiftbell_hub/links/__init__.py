"""Agents and their links: admitting them, and storing what they send."""
