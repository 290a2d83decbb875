"""IR text: printing it and reading it back. docs/formats.md states the grammar."""
