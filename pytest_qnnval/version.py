"""The release's number. The package's metadata, the commands and records all take it from here."""

VERSION = "0.3.0"
