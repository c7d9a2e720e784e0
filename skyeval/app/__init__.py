"""Wiring: what is connected to what, and the order of starting and stopping."""
