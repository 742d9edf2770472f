"""Pure functions on timings: steady state, bounds, verdicts and ranking."""
