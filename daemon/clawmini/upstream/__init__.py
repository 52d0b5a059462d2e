"""Sends requests to providers, and relays their responses."""
