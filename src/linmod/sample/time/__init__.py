"""Time and panels: finding a unit's rows at other times.

`timing` reads the options. `periods` and `clocks` give each row a stamp, which is its unit and a whole number for its
time. A `timeline` matches stamps. Where the data is in several frames, `loans` says which rows each must borrow.
`matching` puts those together as a source whose blocks can be read at any lag.
"""
