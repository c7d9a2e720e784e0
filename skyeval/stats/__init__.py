"""Numbers to estimates. No I/O."""
