"""What tests and benchmarks both stand on: a `qnn` without pytest, small models, real daemons, made-up timings."""
