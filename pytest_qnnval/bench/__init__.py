"""The object behind the `qnn` fixture and the command line."""
