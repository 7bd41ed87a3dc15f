#!/usr/bin/env python
"""Plot figures from a run's JSON log, or sum up its step times.

MMDetection's script of this name needs seaborn, and plots only validation figures named "mAP".
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def read_log(path: Path, key: str) -> list[dict]:
    """The lines that have `key`. A metric's prefix, as in "refer/mean_iou", may be left out."""
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    lines = [{name.rpartition("/")[2]: x for name, x in line.items()} | line for line in lines]
    if not (found := [line for line in lines if key in line]):
        names = sorted({name for line in lines for name in line})
        sys.exit(f"{path} has no {key!r}. Choose from {', '.join(names)}.")
    return found


def plot_curve(args: argparse.Namespace) -> None:
    """A panel for each key, and in it a curve for each log."""
    figure, panels = plt.subplots(len(args.keys), squeeze=False, layout="constrained")
    for key, (panel,) in zip(args.keys, panels, strict=True):
        for path, label in zip(args.json_logs, args.legend or args.json_logs, strict=True):
            lines = read_log(path, key)
            panel.plot([x["step"] for x in lines], [x[key] for x in lines], ".-", label=label)
        # MMEngine counts validations in epochs, unless the log is kept by iteration.
        panel.set(xlabel="iter" if "iter" in lines[0] else "validated at", ylabel=key)
        panel.legend()
    figure.suptitle(args.title)
    if args.out:
        figure.savefig(args.out)
    else:
        plt.show()


def cal_train_time(args: argparse.Namespace) -> None:
    for path in args.json_logs:
        times = [line["time"] for line in read_log(path, "time") if "iter" in line]
        if not args.include_outliers:
            times = times[1:] or times
        print(f"{path}\nfastest {min(times):.4f}, slowest {max(times):.4f} s/iter")
        print(f"average iter time: {statistics.mean(times):.4f} s/iter")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tasks = parser.add_subparsers(required=True)
    plot, time = tasks.add_parser("plot_curve"), tasks.add_parser("cal_train_time")
    for task, run in ((plot, plot_curve), (time, cal_train_time)):
        task.add_argument("json_logs", type=Path, nargs="+", help="DATE_TIME/vis_data/scalars.json")
        task.set_defaults(run=run)
    plot.add_argument("--keys", nargs="+", default=["loss"], help="such as loss or precision@0.5")
    plot.add_argument("--legend", nargs="+", help="a name for each log")
    plot.add_argument("--title")
    plot.add_argument("--out", help="the picture to write (default: show it)")
    time.add_argument("--include-outliers", action="store_true", help="count the first steps too")
    args = parser.parse_args()
    if missing := [path for path in args.json_logs if not path.is_file()]:
        parser.error(f"there is no log at {missing[0]}")
    if getattr(args, "legend", None) and len(args.legend) != len(args.json_logs):
        parser.error("--legend takes one name for each log")
    args.run(args)


if __name__ == "__main__":
    main()
