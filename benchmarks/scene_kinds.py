"""The share of whole sets that are right, for each kind of generated expression.

mmref test --model work_dirs/rerank_tiny_scene_sets --out answers.jsonl
python benchmarks/scene_kinds.py answers.jsonl
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from mmref.datasets.scenes.language import kind_of
from mmref.evaluation.figures import is_whole_set


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("answers", type=Path)
    hits = defaultdict(list)
    for row in map(json.loads, parser.parse_args().answers.read_bytes().splitlines()):
        for kind in ("all", kind_of(row["text"], len(row["truths"]))):
            hits[kind].append(is_whole_set(row))
    for kind, own in hits.items():
        print(f"{kind:<12} {fmean(own):6.1%} of {len(own):,}")


if __name__ == "__main__":
    main()
