"""The versioned result format, and what is worked out from records alone."""
