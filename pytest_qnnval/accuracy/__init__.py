"""Pure functions that compare tensors and locate where they start to differ."""
