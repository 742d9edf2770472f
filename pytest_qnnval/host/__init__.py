"""Plumbing on the machine that runs the tests: files, the cache, threads and child processes."""
