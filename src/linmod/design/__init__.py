"""From a formula and blocks of data to the rows of a design."""
