"""One module for each question. A check asks a backend for builds and an executor for outputs and timings."""
