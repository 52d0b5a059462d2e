"""settings.json and .env: what they may hold, how they are read, and how edits apply live."""
