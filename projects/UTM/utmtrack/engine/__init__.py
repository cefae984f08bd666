"""The trainer and distributed launch."""
