"""A seeded world around the product's own `shiftbell.lead` and `shiftbell.ledger`.

Only disks, clocks, links and commands are make-believe. Time moves a second at a time, and the
waits are shorter than the real ones, so that a minute holds many takeovers.
"""
