"""From a sample to its least squares fit: reducing the rows, deciding what is aliased, and solving."""
