"""The hub's tables, one module per subject."""
