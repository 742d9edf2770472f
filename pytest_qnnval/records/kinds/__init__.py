"""One module for each kind of result: its fields in the record, its words, and its diff."""
