# Writes many.json: multivariate tests, and errors of prediction by explicit refits. Run `Rscript many.R` in this folder.
# Needs car and jsonlite. The tests read the JSON, and do not need R.
options(contrasts = c("contr.sum", "contr.poly"))

bundled <- function(name) read.csv(sprintf("../../src/linmod/datasets/%s.csv", name), na.strings = c("", "NA"))
penguins <- transform(bundled("penguins"), w = 1 + seq_along(year) %% 3, fold = seq_along(year) %% 7)
npk <- transform(bundled("npk"), other = sin(seq_along(yield)^2))
criteria <- c(pillai = "Pillai", wilks = "Wilks", hotelling = "Hotelling-Lawley", roy = "Roy")
left <- "cbind(bill_length_mm, bill_depth_mm, log(body_mass_g)) ~"

# Each term's degrees of freedom, criterion, F and p-value.
by_term <- function(stats) {
  stats <- stats[!rownames(stats) %in% c("(Intercept)", "Residuals"), c(1, 2, 3, 6), drop = FALSE]
  setNames(lapply(seq_len(nrow(stats)), function(row) unname(stats[row, ])), trimws(rownames(stats)))
}
# car gives its table only by printing it, so the method that prints it is made to keep it.
car_table <- function(model, type, test) {
  found <- NULL
  registerS3method("print", "anova", function(x, ...) found <<- x)
  capture.output(print(car::Manova(model, type = type, test.statistic = test)))
  as.matrix(found)
}
multivariate <- function(right, d, weighted = FALSE, types = 1:3) {
  d$weight <- if (weighted) d$w else 1
  formula <- as.formula(paste(left, right))
  model <- lm(formula, d, weights = weight)
  lapply(types, function(type) lapply(criteria, function(test)
    by_term(if (type == 1) summary(manova(formula, d, weights = weight), test = test)$stats else car_table(model, type, test))))
}
manovas <- list(
  plain = multivariate("species*sex + flipper_length_mm", penguins),
  weighted = multivariate("species*sex + flipper_length_mm", penguins, TRUE),
  repeated = multivariate("species*sex + flipper_length_mm", penguins[rep(seq_len(nrow(penguins)), penguins$w), ]),
  absorbed = multivariate("island + factor(year) + species + sex", penguins, TRUE, 1:2),
  gentoo = multivariate("sex*flipper_length_mm", subset(penguins, species == "Gentoo"))
)
strata <- lapply(criteria, function(test)
  lapply(summary(manova(cbind(yield, other) ~ N*P*K + Error(block), npk), test = test), function(own) by_term(own$stats)))

used <- na.omit(penguins)
refitted <- function(formula, folds, weighted) {
  used$weight <- if (weighted) used$w else 1
  errors <- numeric(nrow(used))
  for (fold in unique(folds)) {
    out <- folds == fold
    errors[out] <- used$body_mass_g[out] - predict(lm(formula, used[!out, ], weights = weight), used[out, ])
  }
  squares <- sum(used$weight * errors^2)
  total <- sum(used$weight * (used$body_mass_g - weighted.mean(used$body_mass_g, used$weight))^2)
  list(rmse = sqrt(squares / sum(used$weight)), mae = weighted.mean(abs(errors), used$weight),
       r_squared = 1 - squares / total, squares = squares)
}
mass <- body_mass_g ~ flipper_length_mm + sex + species + island
validation <- lapply(c(plain = FALSE, weighted = TRUE), function(weighted)
  list(folds = refitted(mass, used$fold, weighted), each = refitted(mass, seq_len(nrow(used)), weighted)))

writeLines(jsonlite::toJSON(list(manova = manovas, strata = strata, validation = validation), digits = I(17),
                            auto_unbox = TRUE), "many.json")
