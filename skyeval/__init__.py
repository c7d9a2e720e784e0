"""LLM-as-a-judge evaluation for Apache SkyWalking."""
