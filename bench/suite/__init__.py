"""The experiments that run.py runs, and what they share."""
