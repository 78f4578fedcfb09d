# Writes comparisons.json: emmeans' and mvtnorm's answers on the bundled data. Run it from this folder.
suppressMessages({library(emmeans); library(mvtnorm); library(sandwich); library(jsonlite)})
bundled <- function(name) read.csv(sprintf("../../src/linmod/datasets/%s.csv", name), stringsAsFactors = TRUE)
wages <- bundled("wages")[1:150, ]
teeth <- transform(bundled("teeth"), dose = factor(dose))
set.seed(1)

columns <- function(grid, ...) {
  found <- summary(grid, infer = TRUE, ...)
  list(estimate = found[[attr(found, "estName")]], stderr = found$SE, df = found$df, p_value = found$p.value,
       lower = found$lower.CL, upper = found$upper.CL)
}
largest_tail <- function(t, correlation, df, sides) {
  size <- nrow(correlation)
  1 - pmvt(rep(if (sides == 2) -abs(t) else -Inf, size), rep(if (sides == 2) abs(t) else t, size), df = df,
           corr = correlation, algorithm = GenzBretz(1e6, 3e-6))[1]
}
dunnett <- function(grid, sides, sign = 1) {
  found <- summary(grid)
  sapply(sign * found$t.ratio, largest_tail, cov2cor(vcov(grid)), found$df[1], sides)
}
joint <- function(fit, by) {
  found <- subset(as.data.frame(joint_tests(fit, by = by)), `model term` != "(confounded)")
  found <- found[order(found[[by]]), ]
  list(term = found$`model term`, df = found$df1, p_value = found$p.value)
}

fit <- lm(log(wage) ~ factor(numdep) * educ + sex + exper, subset(wages, numdep < 5))
means <- emmeans(fit, "numdep")
versus <- contrast(means, "trt.vs.ctrl")
robust <- contrast(emmeans(fit, "numdep", vcov. = vcovHC(fit, "HC1")), "trt.vs.ctrl")
answers <- list(
  poly = columns(contrast(means, "poly")),
  consecutive = columns(contrast(means, "consec"), adjust = "scheffe"),
  named = columns(contrast(emmeans(fit, ~ numdep | sex), list(a = c(4, -1, -1, -1, -1), b = c(0, 1, 1, 0, 0))), adjust = "sidak"),
  slopes = columns(pairs(emtrends(fit, "numdep", "educ")), adjust = "holm"),
  dunnett = list(`two-sided` = dunnett(versus, 2), greater = dunnett(versus, 1), less = dunnett(versus, 1, -1)),
  robust_dunnett = dunnett(robust, 2),
  singular_dunnett = dunnett(pairs(emmeans(fit, "numdep", at = list(numdep = 0:2))), 2),
  adjusted = sapply(c("sidak", "scheffe", "fdr"), function(a) columns(pairs(means), adjust = a), simplify = FALSE),
  one_sided = sapply(c("sidak", "holm", "fdr", "none"), function(a) columns(pairs(means), adjust = a, side = "<"), simplify = FALSE),
  response = list(
    `log(length)` = columns(emmeans(lm(log(length) ~ dose + supplement, teeth), "dose"), type = "response"),
    `sqrt(length + 1)` = columns(emmeans(lm(sqrt(length + 1) ~ dose + supplement, teeth), "dose"), type = "response"),
    `I(1/length)` = columns(update(emmeans(lm(1 / length ~ dose + supplement, teeth), "dose"), tran = "inverse"), type = "response")),
  simple = list(
    crossed = joint(lm(wage ~ sex * factor(married) * educ, wages), "sex"),
    empty = joint(lm(length ~ supplement * dose, teeth[-(1:10), ]), "supplement"))
)
write_json(answers, "comparisons.json", digits = NA, auto_unbox = TRUE)
