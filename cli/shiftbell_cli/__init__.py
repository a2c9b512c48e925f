"""The `shiftbell` command: parsing and printing only."""
