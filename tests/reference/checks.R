# Writes checks.json: R's answers for Box-Cox, Levene, lack of fit, the outlier test and variance inflation.
# Run it from the top of the repository: Rscript tests/reference/checks.R
suppressMessages({ library(car); library(jsonlite) })
options(contrasts = c("contr.sum", "contr.poly"))

bundled <- function(name) read.csv(sprintf("src/linmod/datasets/%s.csv", name), stringsAsFactors = TRUE, na.strings = c("", "NA"))

# MASS evaluates a likelihood at the values it is given, so its peak and the limits are found here by search.
peak_and_limits <- function(loglik, range) {
  peak <- uniroot(function(v) loglik(v + 1e-4) - loglik(v - 1e-4), range, tol = 1e-11)$root
  above <- function(v) loglik(v) - loglik(peak) + qchisq(0.95, 1) / 2
  c(peak, uniroot(above, c(range[1], peak), tol = 1e-11)$root, uniroot(above, c(peak, range[2]), tol = 1e-11)$root)
}

case <- function(data, formula, cells = NULL, replicates = NULL, shifts = NULL) {
  d <- bundled(data)
  m <- do.call(lm, list(as.formula(formula), d, y = TRUE))
  d <- d[names(residuals(m)), ]
  worst <- outlierTest(m, cutoff = Inf, n.max = 1)
  out <- list(data = data, formula = formula,
    boxcox = peak_and_limits(function(v) MASS::boxcox(m, lambda = v, plotit = FALSE, eps = 1e-9)$y, c(-6, 8)),
    outlier = list(row = as.integer(names(worst$rstudent)) - 1, statistic = unname(worst$rstudent),
                   unadjusted = unname(worst$p), p_value = min(1, worst$bonf.p, na.rm = TRUE)))
  if (length(labels(terms(m))) > 1 && !anyNA(coef(m))) out$vif <- unname(as.matrix(suppressMessages(vif(m)))[, 1])
  if (length(cells)) {
    test <- leveneTest(residuals(m), interaction(d[cells], drop = TRUE))
    out$levene <- c(test[1, 2], test[1, 3], test$Df)
  }
  if (length(replicates)) {
    test <- anova(m, lm(update(formula(m), . ~ cell), cbind(d, cell = interaction(d[replicates], drop = TRUE))))
    out$lack_of_fit <- c(test$F[2], test$`Pr(>F)`[2], test$Df[2], test$Res.Df[2])
  }
  if (length(shifts)) out$shifted_log <- peak_and_limits(function(v) MASS::logtrans(m, alpha = v, plotit = FALSE)$y, shifts)
  out
}

write_json(list(
  case("teeth", "length ~ supplement*factor(dose)", cells = c("supplement", "dose")),
  case("teeth", "length ~ dose", cells = "dose", replicates = "dose"),
  case("oats", "yield ~ variety + poly(nitrogen, 2)", cells = "variety", replicates = c("variety", "nitrogen")),
  case("npk", "yield ~ block + N*P*K"),
  case("wages", "wage ~ educ + exper + region*sex", cells = c("region", "sex"),
       replicates = c("educ", "exper", "region", "sex"), shifts = c(-0.52, 5)),
  case("penguins", "body_mass_g ~ species*sex + species*bill_length_mm", cells = c("species", "sex")),
  case("wages", "wage ~ 0 + educ"),
  case("spruce", "log_size ~ factor(tree) + factor(day)")
), "tests/reference/checks.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
