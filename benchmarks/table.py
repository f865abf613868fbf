"""Every feature through every interface, from start to exit, beside its peer and the machine's floor.

    python benchmarks/table.py MODEL GRID [--peers FOLDER] [--clips 1 50 500] [--only WORD ...]

MODEL is what jobs/grid-cpu.yaml trains, and GRID the manifest that it was trained from. docs/benchmarks.md
says what FOLDER holds, and how to read the table.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from features import CLI, JOB, Features, idle
from model import describe_cpu
from processes import lipray, measure, ray_head
from workload import Workload, recordings

from serving import served


class Table:
    """A cell has a figure for each load."""

    def __init__(self, only, with_peers):
        self.only, self.with_peers = only, with_peers
        self.rows = defaultdict(list)

    def wants(self, *row):
        return not self.only or any(word.lower() in " ".join(row).lower() for word in self.only)

    def add(self, feature, interface, work, floor, peer=None):
        """`floor` and `peer` give their seconds."""
        if self.wants(feature, interface):
            ours, theirs = measure(work), peer() if peer and self.with_peers else None
            ratio = theirs and theirs / ours.seconds
            self.rows[feature, interface].append(
                figures := (ours.seconds, floor(), theirs, ratio, ours.megabytes)
            )
            print(feature, interface, *map(_shown, figures), sep="  ", file=sys.stderr, flush=True)

    def __str__(self):
        lines = ["| Feature | Interface | lipray, s | Floor, s | Peer, s | Ratio | MB |", "|---" * 7 + "|"]
        features = list(dict.fromkeys(feature for feature, _ in self.rows))
        for names, loads in sorted(self.rows.items(), key=lambda row: features.index(row[0][0])):
            cells = [" / ".join(map(_shown, each)) if any(each) else "" for each in zip(*loads, strict=True)]
            lines.append(f"| {' | '.join([*names, *cells])} |")
        return "\n".join(lines)


def _shown(figure):
    return "–" if not figure else f"{figure:.2f}" if figure < 1 else f"{figure:.{figure < 100:d}f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=lambda path: Path(path).absolute())
    parser.add_argument("grid", type=Path)
    parser.add_argument("--peers", type=lambda path: Path(path).absolute())
    parser.add_argument("--clips", type=int, nargs="+", default=[1, 50, 500])
    parser.add_argument("--only", nargs="+", help="the rows whose feature or interface has one of these")
    options = parser.parse_args()
    table = Table(options.only, bool(options.peers))
    features = Features(table, options.model, options.peers)
    with TemporaryDirectory() as folder:
        videos = recordings(options.grid, Path(folder))
        loads = [Workload.make(Path(folder, f"{clips}-clips"), videos, clips) for clips in options.clips]
        features.reader.predict(loads[0].videos[0])  # compiles the search, as happens once after installing
        for load in loads:
            features.gathering(load)
            features.cropping(load)
            features.stages(load, CLI, lipray)
            features.in_python(load)
            features.cleaning(load)
            features.reading(load)
            features.decoding(load)
            features.released(load)
        features.once(loads[0])
        if table.wants("Read clips, Read one video", "HTTP"):
            with served(options.model) as server:
                for load in loads:
                    features.requests(load, server)
        if table.wants("Help, Extract, Train, Evaluate, Search, Run, Transcribe", JOB):
            with ray_head() as job:
                table.add("Help", JOB, lambda: job("--help"), idle)
                for load in loads:
                    features.stages(load, JOB, job)
    print(f"{describe_cpu()}. Clips: {' / '.join(map(str, options.clips))}\n\n{table}")


if __name__ == "__main__":
    main()
