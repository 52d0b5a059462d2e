"""The one road out. Whoever started a request, it is stamped, recorded and sent here."""
