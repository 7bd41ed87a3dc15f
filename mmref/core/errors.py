"""The one exception that stands for a user's mistake."""


class MMRefError(ValueError):
    """Bad input. The message names the cause and the mend; commands print it with no traceback."""
