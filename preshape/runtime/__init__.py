"""How JAX is run: compilation, devices, precision, batching, threads, seeds and progress bars."""
