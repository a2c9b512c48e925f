"""The messages that agents and hubs exchange."""
