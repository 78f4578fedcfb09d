"""Files as a source of rows. `opening` settles what they hold, and every pass after that is a plain read."""
