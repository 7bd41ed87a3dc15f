"""Walking through configs and descriptions."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def nested_dicts(node: object, path: tuple = ()) -> Iterator[tuple[tuple, Json]]:
    """Every dict within a config, parents first, with the keys and indices that lead to it."""
    if isinstance(node, dict):
        yield path, node
        for key, value in list(node.items()):
            yield from nested_dicts(value, (*path, key))
    elif isinstance(node, list | tuple):
        for index, value in enumerate(node):
            if not isinstance(value, str):
                yield from nested_dicts(value, (*path, index))
