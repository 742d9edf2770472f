"""From a failed check to a small model that shows the same difference."""
