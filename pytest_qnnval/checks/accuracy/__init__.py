"""The checks on tensors: bit accuracy with a baseline, and closeness to a reference."""
