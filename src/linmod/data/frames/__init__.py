"""Tables in memory, from pandas, Polars and Arrow, and how their columns become typed columns."""
