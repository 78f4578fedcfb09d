"""Models as JSON. The format is described in docs/saving.md."""
