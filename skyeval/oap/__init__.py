"""Connections to the OAP, shared by the relay, the reporters and the commands."""
