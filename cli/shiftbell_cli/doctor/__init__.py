"""The checks of `shiftbell doctor`. They change nothing and start no command."""
