"""A job to verdicts, or to a named failure."""
