"""The queue, records and outbox, on SQLite or PostgreSQL."""
