"""The typed async client of a Shiftbell hub."""
