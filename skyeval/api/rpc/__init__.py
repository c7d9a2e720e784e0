"""EvaluationService: skyeval's own gRPC API, on the listener that agents use."""
