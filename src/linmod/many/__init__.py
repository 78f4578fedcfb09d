"""Many models at once: one for each response, for each group, or for each pair of the two.

Every model is by definition the separate fit, which `request.py` can make of any one. `stack/` gets the same numbers
for thousands of them at a time, and `fitting.py` leaves to separate fits whatever it does not cover.
"""
