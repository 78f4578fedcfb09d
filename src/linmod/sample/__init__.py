"""The rows that a model is fitted to: which they are, what is learned from them, and how they are read again."""
