"""From a block of data to the columns of the design matrix. Nothing here decides which rows a fit uses."""
