"""The skyeval command."""
