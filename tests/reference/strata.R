# Writes strata.json: what aov, emmeans and car say about designs with error strata. Run `Rscript strata.R` in this folder.
# Needs emmeans, car and jsonlite. The tests read the JSON, which holds the data too, and do not need R.
library(emmeans)
options(contrasts = c("contr.sum", "contr.poly"))
set.seed(14)

bundled <- function(name) read.csv(sprintf("../../src/linmod/datasets/%s.csv", name))
# A response with a random effect for each of some groupings of the rows.
with_response <- function(d, ...) {
  effects <- lapply(list(...), function(units) { units <- factor(units); 2 * rnorm(nlevels(units))[units] })
  transform(d, y = round(10 + Reduce(`+`, effects) + rnorm(nrow(d)), 3))
}
three <- c("a", "b", "c")

d <- expand.grid(s = 1:11, u = three, v = c("p", "q", "r", "s"), stringsAsFactors = FALSE)
d$group <- three[findInterval(d$s, c(1, 3, 7))]
two_within <- with_response(d, d$s, paste(d$s, d$u), paste(d$s, d$v), d$group, d$u)

# The seven lines of the Fano plane: each two treatments share one block.
d <- data.frame(block = rep(1:7, each = 3), t = letters[1 + (rep(0:6, each = 3) + c(0, 1, 3)) %% 7])
incomplete <- with_response(d, d$block, d$t)

d <- expand.grid(row = 1:5, column = 1:5)
d$t <- letters[1 + (d$row + 2 * d$column) %% 5]
latin <- with_response(d, d$row, d$column, d$t)

d <- expand.grid(block = 1:4, a = three, b = three, stringsAsFactors = FALSE)
strips <- with_response(d, d$block, paste(d$block, d$a), paste(d$block, d$b))

d <- expand.grid(block = 1:3, a = three, b = c("p", "q"), c = c("u", "v"), copy = 1:2, stringsAsFactors = FALSE)
split_twice <- with_response(d, d$block, paste(d$block, d$a), paste(d$block, d$a, d$b))

# Each of three replicates confounds another interaction with its two blocks.
d <- expand.grid(a = 0:1, b = 0:1, c = 0:1, copy = 1:3)
d$block <- 2 * d$copy + with(d, ifelse(copy == 1, a + b, ifelse(copy == 2, a + c, a + b + c))) %% 2
d[three] <- lapply(d[three], function(level) c("low", "high")[level + 1])
partly_confounded <- with_response(d, d$block, d$a)

covariate <- transform(bundled("oats"), x = round(rnorm(72), 2))

# `compared` lists a factor and those to compare it within. `factors` are numbers that C() makes factors of.
case <- function(data, text, compared = list(), factors = NULL) {
  d <- data
  error <- sub(".*Error", "Error", text)
  for (name in c(all.vars(str2lang(error)), factors)) d[[name]] <- factor(d[[name]])
  fit <- do.call("aov", list(as.formula(gsub("C\\((\\w+)\\)", "\\1", text)), d))
  tables <- lapply(summary(fit), `[[`, 1)
  lines <- do.call(rbind, unname(Map(function(table, stratum) data.frame(
    stratum = sub("Error: ", "", stratum), term = trimws(rownames(table)), df = table$Df, sum_sq = table$`Sum Sq`,
    statistic = if (is.null(table$`F value`)) NA else table$`F value`,
    p_value = if (is.null(table$`Pr(>F)`)) NA else table$`Pr(>F)`), tables, names(tables))))
  estimates <- lapply(compared, function(names) {
    grid <- suppressMessages(emmeans(fit, names[1], by = if (length(names) > 1) names[-1], data = d))
    list(variable = names[1], by = I(names[-1]), means = summary(grid)[c("emmean", "SE", "df")],
         pairs = summary(pairs(grid))[c("estimate", "SE", "df", "p.value")])
  })
  list(data = data, formula = text, anova = lines, estimates = estimates)
}
cases <- list(
  split_plot = case(bundled("oats"), "yield ~ variety*C(nitrogen) + Error(block/variety)",
                    list("variety", "nitrogen", c("variety", "nitrogen"), c("nitrogen", "variety")), "nitrogen"),
  confounded = case(bundled("npk"), "yield ~ N*P*K + Error(block)", list("N", c("N", "P", "K"))),
  repeated = case(bundled("spruce"), "log_size ~ treatment*C(day) + Error(tree/day)"),
  two_within = case(two_within, "y ~ group*u*v + Error(s/(u*v))"),
  incomplete = case(incomplete, "y ~ t + Error(block)", list("t")),
  latin = case(latin, "y ~ t + Error(row + column)"),
  strips = case(strips, "y ~ a*b + Error(block/(a + b))", list("a", c("a", "b"))),
  split_twice = case(split_twice, "y ~ a*b*c + Error(block/a/b)", list("a", c("a", "c"), c("b", "a"))),
  partly_confounded = case(partly_confounded, "y ~ a*b*c + Error(block)", list(c("a", "b"))),
  covariate = case(covariate, "yield ~ x + variety + nitrogen + Error(block/variety)")
)

# Groups of unequal size, so that types 2 and 3 differ. car takes a column for each condition.
responses <- matrix(two_within$y, 11)
conditions <- expand.grid(u = factor(three), v = factor(1:4))
group <- factor(two_within$group[1:11])
sphericity <- lapply(c(`2` = 2, `3` = 3), function(type) {
  found <- suppressWarnings(summary(
    car::Anova(lm(responses ~ group), type = type, idata = conditions, idesign = ~u * v), multivariate = FALSE))
  tests <- found$univariate.tests[rownames(found$univariate.tests) != "(Intercept)", ]
  list(statistic = as.list(tests[, "F value"]), epsilon = as.list(found$pval.adjustments[, 1]),
       p_value_gg = as.list(found$pval.adjustments[, 2]))
})

writeLines(jsonlite::toJSON(list(cases = cases, sphericity = sphericity), dataframe = "columns", digits = I(17),
                            auto_unbox = TRUE, na = "null"), "strata.json")
