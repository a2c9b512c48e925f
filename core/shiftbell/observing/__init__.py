"""Answers drawn from records and lines, the same on a hub and on a host that is cut off."""
