"""Conversations that the daemon holds: each request is assembled from the stored rows."""
