"""The HTTP API and its web page. It imports no torch."""
