"""The parts of bench_everything.py."""
