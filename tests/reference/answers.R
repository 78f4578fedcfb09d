# Writes answers.json: what R says about the bundled data sets. Run `Rscript answers.R` in this folder.
# Needs car, sandwich, lmtest, estimatr, emmeans and jsonlite. The tests read the JSON, and do not need R.
suppressMessages(for (package in c("splines", "car", "sandwich", "lmtest", "estimatr", "emmeans"))
  library(package, character.only = TRUE))
emm_options(msg.interaction = FALSE, msg.nesting = FALSE)
options(warn = -1)

read_set <- function(name) {
  path <- file.path("..", "..", "src", "linmod", "datasets", paste0(name, ".csv"))
  read.csv(path, stringsAsFactors = TRUE, na.strings = "")
}
back <- function(x, k) c(rep(NA, k), x)[seq_along(x)]
named <- function(values, names) as.list(setNames(as.numeric(values), names))
columns <- function(table, ...) lapply(list(...), function(name) as.numeric(table[[name]]))
outcome <- function(test) as.numeric(c(test$statistic, test$p.value))

# Each recorder takes `m`, the fit; `d`, the rows it used, with weights in `.w`; and its own arguments.
recorders <- list(
  fit = function(m, d) {
    s <- summary(m)
    list(coef = named(coef(m), names(coef(m))), stderr = named(sqrt(diag(vcov(m))), names(coef(m))),
         lower = named(confint(m, level = 0.8)[, 1], names(coef(m))),
         scalars = c(nobs(m), m$df.residual, s$sigma, s$r.squared, s$adj.r.squared, s$fstatistic[[1]], logLik(m), AIC(m), BIC(m)),
         fitted = unname(head(fitted(m), 4)), residuals = unname(tail(resid(m), 4)))
  },
  sequential = function(m, d) columns(anova(m), df = "Df", sum_sq = "Sum Sq", p_value = "Pr(>F)"),
  predict = function(m, d, new) {
    w <- if (is.null(new$exper) || is.null(m$weights)) 1 else 1 / (1 + new$exper)
    sapply(c("confidence", "prediction"), simplify = FALSE, function(kind)
      unname(predict(m, new, interval = kind, level = 0.9, weights = w)))
  },
  robust = function(m, d, clusters) {
    se <- function(v) named(sqrt(diag(v)), colnames(v))
    d$.cluster <- d[[clusters[1]]]
    full_rank <- lm(fitted(m) + resid(m) ~ 0 + model.matrix(m)[, !is.na(coef(m))], weights = d$.w)
    x <- model.matrix(full_rank); y <- fitted(m) + resid(m)
    cr2 <- lm_robust(y ~ 0 + x, clusters = d$.cluster, weights = d$.w, se_type = "CR2")
    variances <- function(by) diag(vcovCL(m, data.frame(lapply(d[by], factor)), type = "HC1"))
    both <- variances(clusters); larger <- pmax(variances(clusters[1]), variances(clusters[2]))
    c(sapply(paste0("HC", 0:3), function(type) se(vcovHC(m, type)), simplify = FALSE), list(
      one_way = se(vcovCL(m, factor(d$.cluster), type = "HC1")),
      two_way = named(sqrt(ifelse(both > 0, both, larger)), names(both)),
      HAC = se(NeweyWest(m, lag = 3, prewhite = FALSE, adjust = TRUE)),
      CR2 = named(cr2$std.error, names(na.omit(coef(m)))), CR2_p = named(cr2$p.value, names(na.omit(coef(m))))))
  },
  marginal = function(m, d) {
    table <- function(t) columns(t, df = "Df", sum_sq = "Sum Sq", statistic = "F value")
    recoded <- update(m, contrasts = lapply(m$contrasts, function(x) "contr.sum"))
    # With aliased columns car's type 3 depends on the coding, so the terms are dropped from the recoded model instead.
    each <- drop1(recoded, attr(terms(m), "term.labels"), test = "F")[-1, ]
    three <- if (!anyNA(coef(m))) table(Anova(recoded, type = 3)[-1, ]) else
      list(df = c(each$Df, m$df.residual), sum_sq = c(each$`Sum of Sq`, deviance(m)), statistic = c(each$`F value`, NA))
    dropped <- drop1(m, test = "F")
    c(list(two = table(suppressMessages(Anova(m, type = 2))), three = three,
           drop1 = c(columns(dropped, rss = "RSS", p_value = "Pr(>F)"), list(aic = dropped$AIC - dropped$AIC[1] + AIC(m)))),
      if (!anyNA(coef(m))) list(two_hc3 = suppressMessages(Anova(m, type = 2, vcov. = vcovHC(m, "HC3")))$F,
                                three_hc3 = Anova(recoded, type = 3, vcov. = vcovHC(recoded, "HC3"))$F[-1]))
  },
  hypotheses = function(m, d, restrictions, ratio) {
    joint <- function(v) unlist(linearHypothesis(m, restrictions, vcov. = v, singular.ok = TRUE)[2, c("F", "Pr(>F)")])
    delta <- deltaMethod(na.omit(coef(m)), ratio, vcov. = vcov(m, complete = FALSE))
    list(classical = unname(joint(vcov(m, complete = FALSE))), HC1 = unname(joint(vcovHC(m, "HC1"))),
         delta = c(delta$Estimate, delta$SE))
  },
  nested = function(m, d, smaller) {
    small <- lm(as.formula(smaller), d, weights = .w)
    c(columns(anova(small, m)[2, ], df = "Df", sum_sq = "Sum of Sq", statistic = "F", p_value = "Pr(>F)"))
  },
  selection = function(m, d, candidates) {
    scope <- update(formula(m), paste(". ~ . +", candidates))
    added <- add1(m, scope, test = "F")
    list(add1 = c(columns(added, rss = "RSS", statistic = "F value"), list(aic = added$AIC - added$AIC[1] + AIC(m))),
         step = I(attr(terms(step(m, list(upper = scope), trace = 0)), "term.labels")))
  },
  means = function(m, d, variable, by = NULL) {
    grid <- function(...) emmeans(m, variable, by = by, data = d, nesting = NULL, ...)
    pair <- function(adjust) summary(pairs(grid(), adjust = adjust), infer = TRUE)
    list(means = columns(summary(grid()), estimate = "emmean", stderr = "SE", lower = "lower.CL"),
         robust = summary(grid(vcov. = vcovHC(m, "HC1")))$SE,
         pairwise = sapply(c("tukey", "holm", "bonferroni", "none"), simplify = FALSE, function(adjust)
           columns(pair(adjust), estimate = "estimate", p_value = "p.value", upper = "upper.CL")))
  },
  slopes = function(m, d, variable, by)
    columns(summary(emtrends(m, by, var = variable, data = d, nesting = NULL)), estimate = paste0(variable, ".trend"), stderr = "SE"),
  influence = function(m, d)
    unname(head(cbind(hatvalues(m), rstandard(m), rstudent(m), cooks.distance(m), dffits(m), dfbetas(m)), 6)),
  vif = function(m, d) {
    before <- options(contrasts = c("contr.sum", "contr.poly"))
    on.exit(options(before))
    as.numeric(as.matrix(suppressMessages(vif(update(m))))[, 1])
  },
  # Weighted fits are tested as the unweighted regression of sqrt(w) y on sqrt(w) X.
  diagnostics = function(m, d) {
    x <- model.matrix(m)[, !is.na(coef(m))]; y <- fitted(m) + resid(m); w <- if (is.null(d$.w)) rep(1, nrow(d)) else d$.w
    scaled <- lm(I(sqrt(w) * y) ~ 0 + I(sqrt(w) * x)); e <- resid(scaled); centred <- e - mean(e)
    n_r_squared <- function(z) { a <- lm(e^2 ~ z); s <- length(e) * summary(a)$r.squared; c(s, pchisq(s, a$rank - 1, lower.tail = FALSE)) }
    added <- function(z) unname(unlist(anova(lm(y ~ 0 + x, weights = w), lm(y ~ 0 + x + z, weights = w))[2, c("F", "Pr(>F)")]))
    products <- do.call(cbind, lapply(seq_len(ncol(x)), function(j) x[, j] * x))
    jb <- length(e) * (mean(centred^3)^2 / mean(centred^2)^3 / 6 + (mean(centred^4) / mean(centred^2)^2 - 3)^2 / 24)
    standard <- as.numeric(scale(fitted(m)))
    list(breusch_pagan = if (is.null(d$.w)) outcome(bptest(y ~ x[, -1])) else n_r_squared(x), white = n_r_squared(products),
         durbin_watson = outcome(dwtest(scaled, alternative = "two.sided", iterations = 60)),
         breusch_godfrey = outcome(bgtest(scaled, order = 3)), shapiro_wilk = outcome(shapiro.test(e)),
         jarque_bera = c(jb, pchisq(jb, 2, lower.tail = FALSE)), reset = added(cbind(standard^2, standard^3)),
         chow = added(x * (as.integer(rownames(d)) > 25)),
         condition_number = kappa(scale(sqrt(w) * x, FALSE, sqrt(colSums(w * x^2))), exact = TRUE))
  })

cases <- list()
case <- function(data, formula, ..., in_r = formula, weights = NULL, subset = NULL) {
  all_rows <- read_set(data)
  if (!is.null(subset)) all_rows <- droplevels(all_rows[which(eval(str2lang(subset), all_rows)), ])
  f <- formula(terms(as.formula(in_r, env = globalenv()), data = all_rows, simplify = TRUE))
  all_rows$.w <- if (!is.null(weights)) eval(str2lang(weights), all_rows)
  .w <<- NULL
  m <- do.call("lm", list(f, all_rows, weights = quote(.w)))
  used <- all_rows[names(resid(m)), ]
  asked <- c(list(fit = list(), sequential = list()), list(...))
  answers <- Map(function(name, arguments) c(arguments, list(answer = do.call(recorders[[name]], c(list(m, used), arguments)))),
                 names(asked), asked)
  cases[[length(cases) + 1]] <<- c(list(data = data, formula = formula, weights = weights, subset = subset), answers)
}

workers <- list(new = data.frame(educ = c(16, 3, 25), exper = c(10, 0, 60), tenure = c(2, 0, 50), sex = c("male", "female", "male"),
                                 region = c("west", "south", "northeast"), married = c(0, 1, 1)))
birds <- list(new = data.frame(species = c("Gentoo", "Adelie"), sex = c("male", "female"), bill_length_mm = c(50, 35)))
by_job <- list(clusters = c("tenure", "region"))
equal_returns <- list(restrictions = c("exper = tenure", "2*educ = 0.2"), ratio = "tenure/educ")
yes <- list()

case("wages", "wage ~ educ", predict = workers, influence = yes, diagnostics = yes)
case("wages", "wage ~ educ + C(sex)*educ", in_r = "wage ~ educ + sex*educ", predict = workers, robust = by_job, marginal = yes,
     nested = list(smaller = "wage ~ educ"), means = list(variable = "sex"), slopes = list(variable = "educ", by = "sex"))
for (weights in list(NULL, "1/(1 + exper)")) {
  case("wages", "log(wage) ~ educ + exper + tenure + region*sex + married", weights = weights, predict = workers, robust = by_job,
       marginal = yes, hypotheses = equal_returns, means = list(variable = "region"), influence = yes, vif = yes,
       nested = list(smaller = "log(wage) ~ educ + I(exper + tenure) + sex"))
  case("wages", "log(wage) ~ educ + exper + tenure + I(exper - tenure) + sex", weights = weights, robust = by_job, marginal = yes,
       hypotheses = equal_returns, influence = yes, diagnostics = yes, means = list(variable = "sex"))
  case("wages", "wage ~ educ + nonwhite + numdep", weights = weights,
       selection = list(candidates = "sex + tenure + region + smsa + educ:nonwhite"))
}
case("wages", "wage ~ poly(exper, 4)*sex + scale(educ)", predict = workers, nested = list(smaller = "wage ~ exper + educ"))
case("wages", "wage ~ bs(exper, df = 6) + ns(educ, df = 3) + ns(tenure, knots = c(2, 10))", predict = workers)
case("wages", "wage ~ bs(tenure, df = 7, degree = 2) + ns(numdep, 3) + bs(educ, knots = 12, Boundary.knots = c(-1, 20))")
case("wages", "wage ~ cut(exper, 4) + cut(educ, c(0, 11, 12, 18)) + ifelse(tenure > 5, 'long', 'short')")
case("wages", "wage ~ (educ + exper + sex)^2 - exper:sex + region/tenure", predict = workers)
case("wages", "sqrt(wage) ~ 0 + educ + pmin(exper, 20) + I(tenure %% 5)", predict = workers, robust = by_job)
case("wages", "wage ~ educ + offset(0.1*tenure)", weights = "1/(1 + exper)", predict = workers)
case("wages", "wage ~ . - smsa", subset = "exper > 3 & region != 'northcentral'")
case("wages", "wage ~ C(region, sum)*educ + C(numdep, helmert) + C(educ %% 4, poly)", subset = "numdep < 5",
     in_r = "wage ~ C(region, sum)*educ + C(factor(numdep), helmert) + C(factor(educ %% 4), contr.poly)")
case("longley", "employed ~ .", influence = yes, vif = yes)
case("teeth", "length ~ supplement*factor(dose)", marginal = yes, means = list(variable = "dose", by = "supplement"))
case("teeth", "length ~ supplement + dose %in% supplement", diagnostics = yes)
case("phillips", "inflation ~ unemployment", diagnostics = yes, influence = yes)
case("phillips", "diff(inflation) ~ unemployment + lag(inflation, 2)", diagnostics = yes,
     in_r = "I(inflation - back(inflation, 1)) ~ unemployment + back(inflation, 2)")
for (weights in list(NULL, "200/flipper_length_mm"))
  case("penguins", "body_mass_g ~ species*sex + species*bill_length_mm", weights = weights, marginal = yes, vif = yes,
       robust = list(clusters = c("bill_depth_mm", "year")), means = list(variable = "species", by = "sex"), influence = yes,
       slopes = list(variable = "bill_length_mm", by = "species"), nested = list(smaller = "body_mass_g ~ sex + bill_length_mm"))
case("penguins", "body_mass_g ~ species + sex + bill_length_mm", predict = birds, diagnostics = yes)
case("penguins", "body_mass_g ~ species*sex", subset = "species != 'Gentoo' | sex == 'male'", marginal = yes,
     means = list(variable = "species"))

lines <- vapply(cases, jsonlite::toJSON, "", auto_unbox = TRUE, digits = I(17), na = "null", null = "null", dataframe = "columns")
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "answers.json")
