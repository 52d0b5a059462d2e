"""Reads and validates settings.json and .env, and applies edits while the daemon runs."""
