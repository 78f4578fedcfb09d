# Times one of R's fits. Arguments: lm or fixest, the formula, a folder of binary columns, and the weights' column or "".
# Prints the best time in seconds, then the estimate and standard error of the coefficient named in the last argument.
arguments <- commandArgs(TRUE)
files <- list.files(arguments[3], full.names = TRUE)
data <- as.data.frame(lapply(setNames(files, sub("[.].*", "", basename(files))), function(file) {
  values <- readBin(file, "double", file.size(file) / 8)
  if (endsWith(file, ".number")) values else if (endsWith(file, ".text")) sprintf("l%04d", values) else factor(values)
}))
w <- if (nzchar(arguments[4])) data[[arguments[4]]]
fit <- if (arguments[1] == "lm") {
  function() coef(summary(lm(as.formula(arguments[2]), data, weights = w)))
} else {
  fixest::setFixest_nthreads(parallel::detectCores())
  function() fixest::coeftable(fixest::feols(as.formula(arguments[2]), data, weights = w, vcov = "iid", notes = FALSE))
}
seconds <- function() { start <- Sys.time(); found <<- fit(); as.numeric(Sys.time() - start, units = "secs") }
times <- seconds()
while (times[1] < 6 && (sum(times[-1]) < 1.5 || length(times) < 3)) times <- c(times, seconds())
cat(sprintf("%.17g", c(min(times), unlist(found[arguments[5], 1:2]))))
