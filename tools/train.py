#!/usr/bin/env python
"""The same as `mmref train`."""

import sys

from mmref.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
