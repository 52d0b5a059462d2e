"""Sends the daemon's own messages: jobs from the settings, and reminders from the database."""
