"""Calls to jobs: mask, match and sample. No I/O."""
