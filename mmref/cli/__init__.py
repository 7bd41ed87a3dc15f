"""The `mmref` command: one module a subcommand."""
