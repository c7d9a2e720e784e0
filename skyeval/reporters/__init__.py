"""Records and health to the OAP and other backends."""
