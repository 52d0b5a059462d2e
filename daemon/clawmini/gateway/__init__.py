"""Conversations that a client holds: it sends its whole history each time, and we find our rows in it."""
