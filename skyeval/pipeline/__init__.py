"""The flow that connects the stages."""
