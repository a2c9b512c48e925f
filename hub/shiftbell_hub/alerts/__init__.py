"""Alerts: their causes, the rules that keep them few, and their delivery."""
