# Times R's lm on a matrix of responses, with its summaries. Arguments: a binary file of columns, their length, and how
# many of them, from the first, are predictors. Prints the best time in seconds, then the last p-value.
arguments <- commandArgs(TRUE)
values <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), as.integer(arguments[2]))
predictors <- seq_len(as.integer(arguments[3]))
X <- values[, predictors]
Y <- values[, -predictors]
seconds <- function() system.time(found <<- sapply(summary(lm(Y ~ X)), function(own) coef(own)[, 4]))[["elapsed"]]
cat(sprintf("%.17g", c(min(seconds(), seconds(), seconds()), tail(as.vector(found), 1))))
