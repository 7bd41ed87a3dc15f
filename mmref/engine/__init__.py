"""The runner, its loop, hooks and optimisers."""
