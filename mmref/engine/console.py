"""What of MMEngine's log reaches the terminal. The log file gets all of it."""

import logging
import re

# What MMEngine says about its own internals, or once for every parameter. It also expects to lose
# pending gradients at a resume, and here there are none.
_CHATTER = re.compile(
    r'"FileClient"|"HardDiskBackend"|^Exp name|^paramwise_options|is skipped since'
    r"|^Resumed iteration number"
)


class ConsoleFilter(logging.Filter):
    """At first it lets only warnings through: the environment and the config fill pages."""

    is_quiet = True

    def filter(self, record: logging.LogRecord) -> bool:
        is_wanted = record.levelno >= logging.WARNING or not self.is_quiet
        return is_wanted and not _CHATTER.search(record.getMessage())
