"""Memory and time at scale: frames of up to 10 million rows, Parquet of up to 100 million, and one Dask partition.

usage: python benchmarks/scale.py [MILLIONS_OF_PARQUET_ROWS ...]
The Parquet files, 3.3 GB for 100 million rows, go in a temporary folder that is removed afterwards.
"""

import pickle
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

from harness import best_time, duration, make_frame, print_header, print_row

from linmod import lm
from linmod.sample.survey import merge_surveys, survey_block

FORMULA = "y ~ g*x0 + h*x1 + x2"
MILLION = 1_000_000
# Each runs in a new process, so that its peak memory is its own. The second timing finds the files cached.
TIMED = """
import glob, sys, time, linmod, pyarrow.parquet
def read():
    for path in sorted(glob.glob(sys.argv[1])):
        pyarrow.parquet.read_table(path)
def read_codes():
    for path in sorted(glob.glob(sys.argv[1])):
        for batch in pyarrow.parquet.ParquetFile(path, read_dictionary=["g", "h"]).iter_batches(2**18):
            pass
def fit():
    linmod.lm(sys.argv[2], sys.argv[1]).stderr
times = []
for _ in range(2):
    start = time.perf_counter()
    globals()[sys.argv[3]]()
    times.append(time.perf_counter() - start)
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(min(times), int(peak) * 1024)
"""


def frame_of(rows, seed=0):
    return make_frame(rows, 3, seed, g=20, h=5)


def in_memory():
    print_header(["pyarrow"], "Rows in a frame", "Fit", "For each row", "Allocated", "Of the frame's size")
    for millions in (1, 4, 10):
        frame = frame_of(millions * MILLION)
        seconds, _ = best_time(lambda frame=frame: lm(FORMULA, frame).stderr)
        tracemalloc.start()
        lm(FORMULA, frame)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        share = f"{peak / frame.memory_usage().sum():.0%}"
        print_row(
            f"{len(frame):,}", duration(seconds), f"{seconds / len(frame) * 1e9:.0f} ns", f"{peak / 1e6:.0f} MB", share
        )


def from_parquet(sizes):
    print()
    print_row("Rows of Parquet", "Fit", "`read_table`", "Batches, text as dictionaries", "Peak resident memory")
    print_row(*["---"] * 5)
    with tempfile.TemporaryDirectory() as folder:
        written = 0
        for millions in sorted(sizes):
            for part in range(written, millions):
                frame_of(MILLION, part).astype({"g": str, "h": str}).to_parquet(Path(folder, f"{part:04}.parquet"))
            written = millions
            command = [sys.executable, "-c", TIMED, f"{folder}/*.parquet", FORMULA]
            runs = [subprocess.check_output([*command, job]).split() for job in ("fit", "read", "read_codes")]
            (fitting, *readings), peak = [float(seconds) for seconds, _ in runs], int(runs[0][1])
            ratios = [f"{duration(reading)}; the fit takes {fitting / reading:.1f}x" for reading in readings]
            print_row(f"{millions * MILLION:,}", duration(fitting), *ratios, f"{peak / 1e6:.0f} MB")


def one_partition():
    """What a worker does with a partition, what it sends on, and what one merge costs."""
    sample = lm(FORMULA, frame_of(MILLION))._inference.fit.sample
    recipe = sample.recipe
    merge = partial(merge_surveys, recipe)
    seconds, summary = best_time(lambda: sample.source.reduce(partial(survey_block, recipe), merge, recipe.plan))
    merging, _ = best_time(lambda: merge(summary, summary))
    size = len(pickle.dumps(summary))
    print(
        f"\nA partition of {MILLION:,} rows: {duration(seconds)} to {size / 1e3:.0f} kB; a merge: {duration(merging)}"
    )


if __name__ == "__main__":
    in_memory()
    one_partition()
    from_parquet([int(word) for word in sys.argv[1:]] or [10, 100])
