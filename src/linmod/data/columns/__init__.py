"""Typed columns: numbers, dates and labels, as every kind of data is handed to the rest of the library."""
