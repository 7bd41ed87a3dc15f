"""Loading configs, checking options, and the values that come from the data."""
