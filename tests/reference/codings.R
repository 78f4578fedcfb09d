# Writes codings.json. Run it from this folder: Rscript codings.R
library(jsonlite)
i <- 1:40
d <- data.frame(g = factor(c("a", "b", "c", "d", "e")[i %% 5 + 1]), h = factor(c("p", "q")[(i %% 3 == 0) + 1]),
                x = 1 + i / 5 + sin(i) / 2, z = cos(3 * i), u = sin(7 * i), w = 1 + i %% 4)
d$y <- 3 + d$x + d$x^2 / 9 + (i %% 5) / 2 + d$z + sin(i^2) / 2 + 6 * (i == 7)
new <- data.frame(g = factor(c("b", "e"), levels(d$g)), h = c("q", "p"), x = c(2.5, 11), z = c(0.3, -0.2), u = 0)
full <- cbind(c(4, -1, -1, -1, -1), c(0, 1, 1, -1, -1), c(0, 1, -1, 0, 0), c(1, 0, 2, 7, -3))
two <- full[, 1:2]
trend <- contr.poly(5, scores = c(0, 1, 2, 5, 12))
out <- list()

codings <- c(full = "C(g, full)*x", two = "C(g, two) + x", one = "C(g, full, 1)*x", sas = "C(g, contr.SAS)*h",
             scores = "C(g, trend)", linear = "C(g, poly, 2) + x", treatment = "C(g, contr.treatment, 2)",
             surface = "poly(x, z, degree = 3)", raw = "h*poly(x, z, u, degree = 2, raw = TRUE)")
for (name in names(codings)) {
  fit <- lm(as.formula(paste("y ~", codings[[name]])), d)
  out$codings[[name]] <- list(table = unname(coef(summary(fit))[, 1:2]), predict = unname(suppressWarnings(predict(fit, new))),
                              f = head(anova(fit)$F, -1))
}
out$surface_names <- colnames(polym(d$x, d$z, d$u, degree = 2))

terms_of <- function(fit, ...) {
  found <- predict(fit, ..., type = "terms", se.fit = TRUE)
  unname(head(cbind(found$fit, attr(found$fit, "constant"), found$se.fit), 4))
}
for (right in c("g*h + poly(x, 2) + z", "0 + g + x")) {
  formula <- as.formula(paste("y ~", right))
  out$terms[[right]] <- list(own = terms_of(lm(formula, d)), new = terms_of(lm(formula, d), new),
                             weighted = terms_of(lm(formula, d, weights = w)))
}
out$level_effects <- unname(unlist(dummy.coef(lm(y ~ g * h + g * x, d, contrasts = list(g = "contr.helmert", h = "contr.sum")))))
out$alias <- unname(unclass(alias(lm(y ~ g + x + z + I(3 - 2 * x + z / 4) + I(g %in% c("a", "c")), d))$Complete))

measures <- influence.measures(lm(y ~ x + z, d, weights = w^3))
flags <- measures$is.inf
out$covratio <- unname(measures$infmat[, "cov.r"])
out$flags <- unname(cbind(flags[, c("hat", "cook.d", "dffit", "cov.r")], apply(flags[, 1:3], 1, any)))

path <- step(lm(y ~ u + h, d), ~ u + h + x + z + g, trace = 0)$anova
out$path <- list(step = as.character(path$Step), table = unname(as.matrix(path[-1])))

inverse <- function(fit, target, weight = function(x) 1) sort(sapply(c("fit", "lwr", "upr"), function(part) {
  gap <- function(x) predict(fit, data.frame(x, h = "q"), interval = "prediction", weights = weight(x))[, part] - target
  uniroot(gap, c(0.5, 14), tol = 1e-13)$root
}))[c(2, 1, 3)]
out$inverse <- lapply(list(
  line = inverse(lm(y ~ x, d), 12), curve = inverse(lm(y ~ poly(x, 2), d), 14),
  logs = inverse(lm(log(y) ~ log(x) + h, d), log(12)), falling = inverse(lm(I(1 / y) ~ log(x), d), 1 / 9),
  weighted = inverse(lm(y ~ x, d, weights = 1 / x), 12, function(x) 1 / x)), unname)
write_json(out, "codings.json", digits = I(17), na = "null")
