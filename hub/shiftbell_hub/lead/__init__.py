"""The hub's side of one copy at a time. The rules themselves are in `shiftbell.lead`."""
