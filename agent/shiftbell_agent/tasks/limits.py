"""What a task holds in memory is bounded by these."""

MAX_BODY_BYTES = 64 * 2**20
MAX_BODY_WORDS = "64 MiB"
MAX_DIRECT_DEPTH = 64
