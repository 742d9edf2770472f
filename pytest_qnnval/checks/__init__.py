"""One module per question. Each decides what to run, and what to run again."""
