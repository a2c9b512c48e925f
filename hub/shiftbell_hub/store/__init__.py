"""The store: transactions on SQLite or PostgreSQL, and the topics that they wake."""
