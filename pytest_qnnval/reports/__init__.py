"""Views of a record."""
