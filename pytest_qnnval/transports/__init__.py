"""Running shell commands somewhere. Nothing here knows about QNN."""
