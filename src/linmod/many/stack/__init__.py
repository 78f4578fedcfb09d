"""Fitting many models with one design as arrays, with no loop over the models.

The responses that are missing in the same rows form a **pattern**. One pattern in one group is a **row set**, and has
one factorisation. Patterns with equally many responses form a **bundle**, whose row sets are fitted as one `Stack`.
"""
