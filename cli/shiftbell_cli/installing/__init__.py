"""Installs the agent and the hub as systemd services. The units here are links into systemd/."""
