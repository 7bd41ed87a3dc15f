#!/usr/bin/env python
"""The same as `mmref test`."""

import sys

from mmref.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
