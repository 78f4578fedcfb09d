# R's answers for one family of designs: Rscript answers.R FAMILY DESIGNS.json ANSWERS.json
#
# An answer is a vector, or an error's message. Where linmod follows another convention on purpose, a further answer
# named "quantity / cause" gives R's number under that convention, so the difference is checked and not merely excused.

suppressMessages({library(jsonlite); library(splines); library(sandwich); library(fixest); library(emmeans)})
options(warn = -1)
setFixest_notes(FALSE)
setFixest_nthreads(1)
emm_options(msg.interaction = FALSE, msg.nesting = FALSE)

answers <- list()
answer <- function(name, value) {
  answers[[name]] <<- tryCatch(I(as.numeric(suppressMessages(value))), error = function(e) conditionMessage(e))
}

# Rows of weight zero are absent in linmod, while some of R's functions count them.
weighted_rows <- function(data) if (is.null(data$w)) data else data[data$w > 0, ]

fit_lm <- function(formula, data, codings = list()) {
  contrasts <- if (length(codings)) lapply(codings, function(name) paste0("contr.", name))
  do.call(lm, list(formula, weighted_rows(data), weights = if (!is.null(data$w)) quote(w), contrasts = contrasts))
}

# Standard errors in the order of the coefficients, and NA for those that are aliased or have a negative variance.
errors <- function(model, covariance) sqrt(diag(covariance))[names(coef(model))]

# The rows that have degrees of freedom. linmod's type 3 has none for the intercept.
by_term <- function(table) {
  as.matrix(table)[which(table$Df > 0 & rownames(table) != "(Intercept)"), c("Df", "Sum Sq", "F value")]
}

robust_answers <- function(model, data, cluster, shown = names(coef(model))) {
  used <- data[rownames(model.frame(model)), ]
  groups <- factor(used[[cluster]])
  for (type in c("HC2", "HC3")) answer(type, errors(model, vcovHC(model, type))[shown])
  kept <- model.matrix(model)[, !is.na(coef(model)), drop = FALSE]
  response <- used$y - if (is.null(model$offset)) 0 else model$offset
  cr2 <- try(estimatr::lm_robust(response ~ 0 + kept, weights = used$w, clusters = groups, se_type = "CR2"), TRUE)
  answer("CR2", cr2$std.error[match(shown, colnames(kept))])
  answer("CR2 df", cr2$df[match(shown, colnames(kept))])
  full_rank <- lm(response ~ 0 + kept, weights = used$w)
  jackknife <- function() errors(full_rank, vcovJK(full_rank, cluster = groups, center = "estimate"))
  answer("CR3", jackknife()[match(shown, colnames(kept))])
}

lm_answers <- function(formula, data, settings) {
  model <- fit_lm(formula, data, settings$codings)
  used <- droplevels(data[rownames(model.frame(model)), ])
  answer("counts", c(nobs(model), df.residual(model)))
  answer("sigma and AIC", c(sigma(model), AIC(model)))
  answer("R2", summary(model)$r.squared)
  response <- used$y - if (is.null(model$offset)) 0 else model$offset
  w <- if (is.null(used$w)) rep(1, nrow(used)) else used$w
  centred <- 1 - deviance(model) / sum(w * (response - weighted.mean(response, w))^2)
  spans_constant <- qr(cbind(model.matrix(model), 1))$rank == model$rank
  if (spans_constant) answer("R2 / centred whenever the columns span a constant", centred)
  answer("coefficients", coef(model))
  answer("classical", errors(model, vcov(model)))
  answer("fitted", fitted(model))
  answer("leverage", hatvalues(model))

  answer("anova 1", by_term(anova(model)))
  answer("anova 2", by_term(car::Anova(model, type = 2)))
  sums <- lapply(model$xlevels, function(levels) "sum")
  answer("anova 3", by_term(car::Anova(fit_lm(formula, data, sums), type = 3)))
  if (!attr(terms(model), "intercept") && spans_constant) {
    with_intercept <- fit_lm(update(formula, ~ . + 1), data, sums)
    answer("anova 3 / a factor in the intercept's place is tested for equal levels, not zeros", by_term(
      if (length(labels(terms(model))) > 1) car::Anova(with_intercept, type = 3) else anova(with_intercept)
    ))
  }

  # Each row takes its `a` from the next one, so that some fall in empty cells.
  new <- transform(used, a = a[c(2:nrow(used), 1)])
  answer("predictions", predict(model, new, interval = "confidence"))
  rows <- model.matrix(delete.response(terms(model)), new, contrasts.arg = model$contrasts)
  fitted_rows <- model.matrix(model)
  adds_rank <- function(row) qr(rbind(fitted_rows, row))$rank > model$rank
  is_estimable <- if (anyNA(coef(model))) !apply(rows, 1, adds_rank) else TRUE
  blanks <- ifelse(is_estimable, 1, NA)
  answer("predictions / NaN where not estimable", predict(model, new, interval = "confidence") * blanks)

  for (type in c("HC0", "HC1")) answer(type, errors(model, vcovHC(model, type)))
  answer("CR1", errors(model, vcovCL(model, used$g, type = "HC1")))
  answer("two-way", errors(model, vcovCL(model, used[c("g", "h")], type = "HC1")))
  answer("HAC", errors(model, NeweyWest(model, lag = settings$lags, prewhite = FALSE, adjust = TRUE)))
  robust_answers(model, data, "g")
}

fit_feols <- function(formula, data, ...) {
  weights <- if (!is.null(data$w)) list(weights = ~w)
  do.call(feols, c(list(formula, data, fixef.tol = 1e-11, fixef.iter = 1e5, ...), weights))
}

# The same model by `lm`, on the rows that fixest used. The dummies come first, so that they never give way to a column.
with_dummies <- function(model, data) {
  used <- droplevels(data[obs(model), ])
  used$dummies <- do.call(cbind, lapply(model$fixef_id, function(codes) outer(codes, unique(codes), "==") + 0))
  fit_lm(update(formula(model, "linear"), ~ dummies + .), used)
}

absorbed_answers <- function(formula, data, settings) {
  model <- fit_feols(formula, data)
  dummies <- with_dummies(model, data)
  shown <- grep("^dummies|Intercept", names(coef(dummies)), value = TRUE, invert = TRUE)
  cluster <- reformulate(settings$cluster)
  answer("counts", c(nobs(model), degrees_freedom(model, "resid", vcov = "iid")))
  answer("counts / the exact rank of the effects", c(nobs(dummies), df.residual(dummies)))
  answer("R2", r2(model, c("r2", "wr2")))
  if (sum(!is.na(coef(dummies)[shown])) != length(coef(model))) {
    left <- deviance(dummies) / deviance(model) * (1 - r2(model, c("r2", "wr2")))
    answer("R2 / fixest misjudges which columns are collinear: lm agrees", 1 - left)
  }
  answer("coefficients", coef(model)[shown])
  answer("fitted", fitted(model))
  answer("classical", se(model, "iid")[shown])
  answer("classical / the exact rank of the effects", errors(dummies, vcov(dummies))[shown])
  answer("HC1", se(model, "hetero")[shown])
  answer("HC1 / the exact rank of the effects", errors(dummies, vcovHC(dummies, "HC1"))[shown])
  answer("CR1", se(model, cluster)[shown])
  answer("two-way", se(model, ~ firm + year)[shown])
  answer("leverage", hatvalues(dummies))
  robust_answers(dummies, data, settings$cluster, shown)
}

panel_answers <- function(formula, data, settings) {
  text <- deparse1(formula)
  for (name in c("lag", "lead", "diff")) text <- gsub(name, c(lag = "l", lead = "f", diff = "d")[name], text)
  model <- fit_feols(as.formula(text), data, panel.id = ~ firm + year, panel.time.step = "unitary")
  n <- nobs(model)
  dummies <- lapply(model$fixef_id, function(codes) outer(codes, unique(codes), "=="))
  k <- length(coef(model)) + if (length(dummies)) qr(do.call(cbind, dummies))$rank else 0
  periods <- length(unique(data$year[obs(model)]))
  answer("rows", n)
  answer("coefficients", coef(model))
  answer("HAC", se(model, NW(settings$lags) ~ firm + year))
  answer("DK", se(model, DK(settings$lags) ~ year))

  factors <- list(HAC = n / (n - k), DK = periods / (periods - 1) * (n - 1) / (n - k))
  unscaled <- function(vcov) se(model, vcov, ssc = ssc(K.adj = FALSE, G.adj = FALSE))
  answer("HAC / Newey-West times n/(n - k)", unscaled(NW(settings$lags) ~ firm + year) * sqrt(factors$HAC))
  answer("DK / the exact rank of the effects", unscaled(DK(settings$lags) ~ year) * sqrt(factors$DK))
}

# The same columns about zero and in units of their spread, where R's rounding and its tolerances do no harm.
standardised <- function(data) {
  for (name in intersect(c("x", "z", "twice"), names(data))) data[[name]] <- c(scale(data[[name]]))
  data
}

aov_answers <- function(formula, data, settings) {
  options(contrasts = c("contr.sum", "contr.poly"))  # emmeans needs these for a fit with strata.
  tables <- function(model, cause = "") {
    table <- do.call(rbind, lapply(summary(model), function(stratum) as.matrix(stratum[[1]])[, 1:3, drop = FALSE]))
    answer(paste0("df and sums of squares", cause), table[, 1:2])
    answer(paste0("F", cause), unlist(lapply(summary(model), function(stratum) na.omit(stratum[[1]]$`F value`))))
  }
  model <- do.call(aov, list(formula, data))
  tables(model)
  larger <- transform(standardised(data), x = 1000 * x)
  tables(aov(formula, larger), " / aov leaves a column in small units out of a stratum: it agrees after rescaling")
  if (settings$is_balanced) {
    means <- emmeans(model, ~ a | b)
    answer("means", as.matrix(summary(means)[c("emmean", "SE", "df")]))
    answer("pairs", as.matrix(summary(pairs(means))[c("estimate", "SE", "df")]))
  }
}

# Whether each of a grid's estimates depends on a row of leverage 1.
needs_exact_row <- function(model, grid) {
  kept <- seq_len(model$rank)
  weights <- grid@linfct[, model$qr$pivot[kept], drop = FALSE]
  directions <- backsolve(qr.R(model$qr)[kept, kept], t(weights), transpose = TRUE)
  squares <- (qr.Q(model$qr)[, kept] %*% directions)^2
  colSums(squares[hatvalues(model) > 1 - 1e-10, , drop = FALSE]) > 1e-14 * colSums(squares)
}

# slope_step: for central differences in place of emmeans' forward ones. slope_unit: by which the variable was divided.
marginal_means <- function(formula, data, settings, cause = "", slope_step = NULL, slope_unit = 1) {
  model <- fit_lm(formula, data, settings$codings)
  used <- droplevels(data[rownames(model.frame(model)), ])
  covariance <- if (settings$vcov == "HC1") vcovHC(model, "HC1") else vcov(model, complete = FALSE)
  shared <- list(model, specs = "a", by = settings$by, vcov. = covariance, data = used, nesting = NULL)
  means <- do.call(emmeans, shared)
  grids <- list(means = means, pairs = pairs(means))
  grids$trends <- contrast(means, "poly", adjust = "none")
  grids$consecutive <- contrast(means, "consec", adjust = "none")
  if (!is.null(settings$slope)) {
    slopes <- function(...) pairs(do.call(emtrends, c(shared, var = settings$slope, max.degree = 1, ...)))
    grids$slopes <- if (is.null(slope_step)) slopes() else slopes(delta.var = slope_step)
    if (!is.null(slope_step)) {
      grids$slopes@linfct <- (grids$slopes@linfct + slopes(delta.var = -slope_step)@linfct) / 2
    }
  }
  for (name in names(grids)) {
    table <- summary(grids[[name]], infer = FALSE)
    estimates <- table[[grids[[name]]@misc$estName]]
    unit <- if (name == "slopes") slope_unit else 1
    answer(paste0(name, cause), c(estimates, table$SE) / unit)
    if (settings$vcov == "HC1") {
      known <- replace(table$SE, needs_exact_row(model, grids[[name]]), NA)
      answer(paste0(name, " / NaN for what depends on a row of leverage 1", cause), c(estimates, known) / unit)
    }
  }
  answer(paste0("adjusted p-values", cause), summary(grids$pairs, adjust = settings$adjust)$p.value)
}

emmeans_answers <- function(formula, data, settings) {
  emm_options(estble.tol = 1e-8)  # The default, which passes what misses being estimable by one part in 10,000.
  marginal_means(formula, data, settings)
  emm_options(estble.tol = 1e-16)
  cause <- " / emmeans' rounding, tolerance or forward difference: it agrees on standard scores, by central ones"
  if (identical(settings$slope, "x")) {
    marginal_means(formula, standardised(data), settings, cause, 1, sd(data$x, na.rm = TRUE))
  } else {
    marginal_means(formula, standardised(data), settings, cause, 1e-4)
  }
}

arguments <- commandArgs(trailingOnly = TRUE)
family <- get(paste0(arguments[1], "_answers"))
results <- lapply(read_json(arguments[2], simplifyVector = TRUE, simplifyDataFrame = FALSE), function(design) {
  answers <<- list()
  data <- data.frame(design$data, stringsAsFactors = TRUE)
  formula <- as.formula(paste("y ~", design$terms))
  tryCatch(suppressMessages(family(formula, data, design$settings)), error = function(e) answer("refusal", stop(e)))
  answers
})
write_json(results, arguments[3], digits = I(17), auto_unbox = TRUE, na = "null")
