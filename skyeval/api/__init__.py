"""What people and programs query: gRPC, GraphQL and the console."""
