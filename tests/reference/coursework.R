# Answers for test_coursework_against_r.py. From the project's root: Rscript tests/reference/coursework.R
library(mvtnorm)

bundled <- function(name) read.csv(file.path("src/linmod/datasets", paste0(name, ".csv")), stringsAsFactors = TRUE)
peas <- transform(bundled("npk"), block = factor(block))
oats <- transform(bundled("oats"), block = factor(block), nitrogen = factor(nitrogen))

# One-sided simultaneous bounds for the gain from each further dose of nitrogen.
fit <- lm(yield ~ 0 + nitrogen + variety + block, oats)
steps <- diff(diag(4))
gain <- drop(steps %*% coef(fit)[1:4])
covariance <- steps %*% vcov(fit)[1:4, 1:4] %*% t(steps)
below <- function(t) {
  pmvt(rep(-Inf, 3), rep(t, 3), df = fit$df.residual, corr = cov2cor(covariance), algorithm = TVPACK(1e-12))[1]
}
critical <- uniroot(function(t) below(t) - 0.95, c(1, 4), tol = 1e-12)$root
errors <- sqrt(diag(covariance))

confounded <- aov(yield ~ block + N * P * K, peas)
answers <- list(
  lower = gain - critical * errors,
  p_value = 1 - sapply(gain / errors, below),
  kept_order = anova(lm(terms(yield ~ block + N * P + K, keep.order = TRUE), peas))[["Sum Sq"]],
  block_means = as.vector(model.tables(confounded, "means")$tables$block),
  effects = unname(unlist(model.tables(aov(yield ~ N * P * K + Error(block), peas))$tables))
)
jsonlite::write_json(answers, "tests/reference/coursework.json", digits = I(17), pretty = TRUE)
