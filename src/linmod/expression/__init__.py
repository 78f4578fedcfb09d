"""The expression language: what `log(x + 1)` or `date >= "2020-01-01"` gives on a block of rows."""
