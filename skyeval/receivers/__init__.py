"""Wire formats to calls, and the relay to the OAP."""
