"""The figures of a results folder's runs, over time."""
