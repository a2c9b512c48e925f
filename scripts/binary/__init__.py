"""The parts of build_binary.py."""
