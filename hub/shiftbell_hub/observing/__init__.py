"""Gathers the facts for `status`, `why`, metrics and the timeline. It changes nothing."""
