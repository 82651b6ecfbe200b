"""Times from coordinates to an ANOVA table against geomorph, and the scaling in random-effect levels.

    python benchmarks/anova.py RSCRIPT

RSCRIPT is an Rscript that has the package geomorph. Both sides get the same simulated landmarks, 999 permutations and
one run that is not timed.
"""

import subprocess
import sys
import tempfile
import timeit
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import preshape as ps

POINT_COUNT, REPEATS = 12, 3
PEER_PROGRAM = f"""
suppressMessages(library(geomorph))
table <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
points <- arrayspecs(as.matrix(table[, -(1:2)]), {POINT_COUNT}, 2)
analyze <- function() {{
  frame <- geomorph.data.frame(gpagen(points, print.progress = FALSE), species = table$species, site = table$site)
  anova(procD.lm(coords ~ species * site, data = frame, iter = 999, print.progress = FALSE))$table
}}
cat(analyze()$Rsq[3], min(replicate(as.integer(commandArgs(TRUE)[2]), system.time(analyze())[["elapsed"]])))
"""


def simulate_study(count):
    rng, rows = np.random.default_rng(0), np.arange(count)
    points = rng.normal(size=(POINT_COUNT, 2)) + 0.05 * rng.normal(size=(count, POINT_COUNT, 2))
    points += 0.02 * rng.normal(size=(4, POINT_COUNT, 2))[rows % 4]
    columns = {
        "species": np.array(["a", "b"])[rows % 2],
        "site": np.array(["x", "y"])[rows // 2 % 2],
        "plant": rows // 12 * 4 + rows % 4,
    }
    return ps.Dataset(list(points), list(map(str, rows)), covariates=pd.DataFrame(columns))


def compare_with_geomorph(rscript, count):
    data = simulate_study(count)

    def analyze():
        return ps.compute_anova(data, "species * site", n_permutations=999, random_state=0).table

    r_squared, seconds = (
        analyze().loc["species:site", "r_squared"],
        min(timeit.repeat(analyze, number=1, repeat=REPEATS)),
    )
    with tempfile.TemporaryDirectory() as directory:
        table, program = Path(directory, "study.csv"), Path(directory, "peer.R")
        data.covariates[["species", "site"]].join(pd.DataFrame(np.reshape(data.points, (count, -1)))).to_csv(
            table, index=False
        )
        program.write_text(PEER_PROGRAM)
        output = subprocess.check_output([rscript, program, table, str(REPEATS if count < 100 else 1)], text=True)
    peer_r_squared, peer_seconds = map(float, output.split()[-2:])
    cells = f"{seconds:.3f} | {peer_seconds:.3f} | {peer_seconds / seconds:.1f} | {abs(r_squared - peer_r_squared):.0e}"
    print(f"| {count:,} | {cells} |", flush=True)


def measure_scaling(level_count):
    data = simulate_study(3 * level_count)
    tracemalloc.start()
    seconds = timeit.timeit(lambda: ps.compute_anova(data, "species + (1 | plant)", n_permutations=199), number=1)
    print(f"| {level_count:,} | {seconds:.2f} | {tracemalloc.get_traced_memory()[1] / 1e6:.0f} |", flush=True)
    tracemalloc.stop()


if __name__ == "__main__":
    print("| Specimens | preshape, s | geomorph, s | Ratio | Difference in R-squared |\n|---|---|---|---|---|")
    for count in (40, 1000):
        compare_with_geomorph(sys.argv[1], count)
    print("\n| Levels | Seconds | Peak MB |\n|---|---|---|")
    for level_count in (1000, 4000, 16_000):
        measure_scaling(level_count)
