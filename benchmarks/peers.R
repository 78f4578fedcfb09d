# Times one of R's fits. Arguments: lm or fixest, the formula, a folder of binary columns, the weights' column or "",
# a coefficient, and the clusters' column or "". Prints the best time in seconds, then that estimate and its error.
arguments <- commandArgs(TRUE)
files <- list.files(arguments[3], full.names = TRUE)
data <- as.data.frame(lapply(setNames(files, sub("[.].*", "", basename(files))), function(file) {
  values <- readBin(file, "double", file.size(file) / 8)
  switch(tools::file_ext(file), number = values, text = sprintf("l%04d", values), factor = factor(values),
         whole = if (max(values) < 2^31) as.integer(values) else values)
}))
w <- if (nzchar(arguments[4])) data[[arguments[4]]]
fit <- if (arguments[1] == "lm") {
  function() coef(summary(lm(as.formula(arguments[2]), data, weights = w)))
} else {
  fixest::setFixest_nthreads(parallel::detectCores())
  vcov <- if (nzchar(arguments[6])) reformulate(arguments[6]) else "iid"
  function() fixest::coeftable(fixest::feols(as.formula(arguments[2]), data, weights = w, vcov = vcov, notes = FALSE))
}
seconds <- function() { start <- Sys.time(); found <<- fit(); as.numeric(Sys.time() - start, units = "secs") }
times <- seconds()
while (times[1] < 6 && (sum(times[-1]) < 1.5 || length(times) < 3)) times <- c(times, seconds())
cat(sprintf("%.17g", c(min(times), unlist(found[arguments[5], 1:2]))))
