"""Read time against ktch on TPS files, and the scaling of time and memory with file size.

    python benchmarks/reading.py DIRECTORY [--ktch PYTHON]

DIRECTORY is searched for TPS files and long CSV tables. PYTHON is the interpreter of an environment that has ktch.
"""

import argparse
import gc
import subprocess
import tempfile
import time
import timeit
import tracemalloc
import warnings
from pathlib import Path

import preshape as ps

REPEAT_COUNT = 40
KTCH_TIMER = f"""
import gc, sys, time, timeit
from ktch.io import read_tps
print(min(timeit.repeat(lambda: read_tps(sys.argv[1]), gc.enable, time.process_time, {REPEAT_COUNT}, 1)))
"""


def measure_seconds(path, repeat_count=REPEAT_COUNT):
    return min(timeit.repeat(lambda: ps.read(path), gc.enable, time.process_time, repeat_count, 1))


def measure_peak_megabytes(path):
    tracemalloc.start()
    ps.read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def compare_with_ktch(paths, python):
    print(f"{'file':32}{'kB':>8}{'preshape ms':>13}{'ktch ms':>10}{'ratio':>8}")
    for path in paths:
        duration = measure_seconds(path)
        process = subprocess.run([python, "-c", KTCH_TIMER, path], capture_output=True, text=True)
        ktch_columns = (
            f"{'fails':>10}"
            if process.returncode
            else f"{1e3 * float(process.stdout):10.2f}{float(process.stdout) / duration:8.1f}"
        )
        print(f"{path.name:32}{path.stat().st_size / 1e3:8.0f}{1e3 * duration:13.2f}{ktch_columns}")


def report_scaling(path):
    data = ps.read(path)
    with tempfile.TemporaryDirectory() as directory:
        for copy_count in (1, 10):
            scaled_path = Path(directory, f"{copy_count}{path.suffix}")
            ps.write(scaled_path, data.points * copy_count)
            size, duration, memory = (
                scaled_path.stat().st_size / 1e6,
                measure_seconds(scaled_path, 3),
                measure_peak_megabytes(scaled_path),
            )
            print(f"{path.name} x{copy_count}: {size:.1f} MB in {duration:.3f} s, peak memory {memory:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--ktch", metavar="PYTHON")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ps.DataWarning)
    files = sorted(arguments.directory.rglob("*"), key=lambda path: -path.stat().st_size)
    tps, tables = ([path for path in files if path.suffix.lower() == suffix] for suffix in (".tps", ".csv"))
    if arguments.ktch:
        compare_with_ktch(tps, arguments.ktch)
    for largest in tps[:1] + tables[:1]:
        report_scaling(largest)


if __name__ == "__main__":
    main()
