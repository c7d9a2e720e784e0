"""The environment and ai-evaluation.yml, validated before anything starts."""
