"""One module per command, each with ``run_command(run)``, which adds its results to the run."""
