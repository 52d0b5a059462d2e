"""The database, and the only code that knows SQL. Stored text is what was written, and never changes."""
