"""Crons, documents, records and wire messages."""
