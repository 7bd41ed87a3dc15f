"""What HTTP adds for one client, and how the server stands many.

    python benchmarks/serving.py PHOTOS [--model MODEL] [--clients 16] [--seconds 60]

It starts `mmref serve` on loopback, and loads the same model itself to compare with.
"""

import argparse
import random
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import httpx
import numpy as np
import psutil

import mmref
from mmref.apis.benchmark import EXPRESSIONS, processor_name, time_once
from mmref.apis.predictor import Predictor
from mmref.utils.media import photos_in

TOP_K = 3
TOLERANCE = 1e-3  # In pixels and in scores.
MEMORY_EVERY_SECONDS = 5
REST_SECONDS = 0.05  # Until one side's threads stop spinning, and leave the cores to the other.


@contextmanager
def serving(*arguments: str) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "mmref", *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                if announced := re.search(r" at (http\S+) \(Ctrl-C", line):
                    yield announced[1], psutil.Process(server.pid)
                    return
                print(line, end="", file=sys.stderr)
            sys.exit("The server did not start.")
        finally:
            server.terminate()


def connect(url: str) -> httpx.Client:
    return httpx.Client(base_url=url, timeout=120, trust_env=False)


def one_client(url: str, model: Predictor, photo: bytes, runs: int) -> None:
    client, text, encoded = connect(url), EXPRESSIONS[0], model.encode(photo)
    kept = client.post("/photos", content=photo).json()["photo_id"]

    def over_http(**request: dict) -> Callable:
        return lambda: client.post("/ground", **request).raise_for_status().json()

    def after_a_rest(job: Callable) -> float:
        time.sleep(REST_SECONDS)
        return time_once(job)

    cases = {
        "Photo to box": (
            lambda: model.ground(photo, text),
            over_http(files={"photo": photo}, data={"text": text}),
        ),
        "A kept photo": (
            lambda: model.ground(encoded, text),
            over_http(json={"photo_id": kept, "text": text}),
        ),
    }
    print(f"One client, medians of {runs} turns:")
    for name, sides in cases.items():
        python, http = np.median([list(map(after_a_rest, sides)) for _ in range(runs)], axis=0)
        print(f"  {name}: {http / python:.3f} times; Python {python:.1f} ms, HTTP {http:.1f} ms")


def gap(first: dict, second: dict) -> float:
    """The largest difference between two answers' boxes and scores, runners-up included."""
    ours, theirs = (
        np.array([[*found["box"], found["score"]] for found in (answer, *answer["others"])])
        for answer in (first, second)
    )
    is_alike = first["text"] == second["text"] and ours.shape == theirs.shape
    return np.abs(ours - theirs).max() if is_alike else np.inf


def many_clients(
    url: str,
    server: psutil.Process,
    model: Predictor,
    photos: list[bytes],
    args: argparse.Namespace,
) -> int:
    """Each client sends a photo with a text, or keeps one and asks thrice. Counts the faults."""
    truth = {
        (number, text): model.ground(photo, text, TOP_K)[0].to_json(with_others=True)
        for number, photo in enumerate(map(model.encode, photos))
        for text in EXPRESSIONS
    }
    waits: dict[tuple[str, int], list[float]] = defaultdict(list)
    gaps: list[float] = []
    end = time.monotonic() + args.seconds

    def act(seed: int) -> None:
        client, rng = connect(url), random.Random(seed)

        def post(kind: str, path: str, **request: dict) -> dict | list | None:
            response = client.post(path, **request)
            waits[kind, response.status_code].append(response.elapsed.total_seconds())
            time.sleep(float(response.headers.get("Retry-After", 0)))
            return response.json() if response.is_success else None

        def ask(kind: str, number: int, fields: dict, **request: dict) -> None:
            text = rng.choice(EXPRESSIONS)
            data = {"text": text, "top_k": TOP_K, **fields}
            if answers := post(kind, "/ground", data=data, **request):
                gaps.append(gap(answers[0], truth[number, text]))

        while time.monotonic() < end:
            number = rng.randrange(len(photos))
            files = {"photo": photos[number]}
            if rng.random() < 0.5:
                ask("Photo to box", number, {}, files=files)
            elif kept := post("Keeping a photo", "/photos", files=files):
                for _ in range(3):
                    ask("A kept photo", number, {"photo_id": kept["photo_id"]})

    memory = [server.memory_info().rss]
    with ThreadPoolExecutor(args.clients) as pool:
        clients = [pool.submit(act, seed) for seed in range(args.clients)]
        while wait(clients, MEMORY_EVERY_SECONDS).not_done:
            memory.append(server.memory_info().rss)
    for client in clients:
        client.result()

    print(f"{args.clients} clients for {args.seconds} s, on {len(photos)} photos:")
    print(
        f"  {gaps.count(0)} of {len(gaps)} answers equal the Python call's in every digit; "
        f"the largest gap in a box or a score is {max(gaps):.1g}"
    )
    statuses: Counter[int] = Counter()
    for (kind, status), seconds in sorted(waits.items()):
        statuses[status] += len(seconds)
        print(
            f"  {kind}, status {status}: {len(seconds)} times; "
            f"median {1000 * np.median(seconds):.0f} ms, longest {1000 * max(seconds):.0f} ms"
        )
    print(f"  Server's MB, every {MEMORY_EVERY_SECONDS} s:", *(size // 2**20 for size in memory))
    wrong = sum(size > TOLERANCE for size in gaps)
    return wrong + statuses.total() - statuses[200] - statuses[503]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="PHOTOS")
    parser.add_argument("--model")
    parser.add_argument("--photos", type=int, default=24)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=int, default=60)
    args = parser.parse_args()

    photos = [path.read_bytes() for path in islice(photos_in(args.folder), args.photos)]
    with serving("serve", *(["--model", args.model] if args.model else [])) as (url, server):
        model = mmref.load(args.model)
        print(f"{model.backend.name}, {processor_name()}")
        one_client(url, model, photos[0], args.runs)
        faults = many_clients(url, server, model, photos, args)
    if faults:
        sys.exit(f"{faults} replies were neither the right answer nor a 503.")


if __name__ == "__main__":
    main()
