"""Deploys schedules, picks leaders and shows what happened."""
