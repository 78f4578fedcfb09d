"""Text to syntax tree to terms."""
