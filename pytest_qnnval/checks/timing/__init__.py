"""The checks on time: budgets, a baseline measured in turns, and the sweep of P points."""
