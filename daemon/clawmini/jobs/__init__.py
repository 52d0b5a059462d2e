"""Messages that the daemon sends itself: jobs from the settings, and reminders from the database."""
