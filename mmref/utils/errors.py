"""The one exception that stands for a user's mistake."""


class MMRefError(ValueError):
    """Bad input. The message names the cause and the mend; commands print it with no traceback."""


def first_line(error: BaseException) -> str:
    """The first line of another library's error, to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".") + "."
