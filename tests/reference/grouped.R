# Writes grouped.json: what R says about the bundled castle data. Run `Rscript grouped.R` in this folder.
# Needs fixest, estimatr, sandwich and jsonlite. The tests read the JSON, and do not need R.
library(fixest)
setFixest_notes(FALSE)

castle <- read.csv("../../src/linmod/datasets/castle.csv")
castle$rel <- ifelse(is.na(castle$law_year), -1, castle$year - castle$law_year)
slopes <- "log(homicide) ~ log(police) + unemployment"
formula_of <- function(...) as.formula(paste(...), globalenv())
rows_of <- function(subset) castle[eval(str2lang(subset), castle), ]
unbalanced <- "(state + 2*year) %% 7 != 0"

# Each case holds linmod's arguments beside the answers. `vcov` and `...` say the same to fixest.
by_fixest <- function(vcov, options = NULL, absorbed = "state + year", subset = "year > 0", weights = NULL, ...) {
  rows <- rows_of(subset)
  w <- if (is.null(weights)) rep(1, nrow(rows)) else rows[[weights]]
  fit <- feols(formula_of(slopes, "|", absorbed), rows, weights = w, vcov = vcov, fixef.tol = 1e-11, ...)
  list(formula = paste(slopes, "|", absorbed), options = c(list(subset = subset), weights = weights, options),
       nobs = nobs(fit), coef = unname(coef(fit)), stderr = as.vector(se(fit)), p_value = as.vector(pvalue(fit)),
       r_squared = unname(r2(fit, "r2")), r_squared_within = unname(r2(fit, "wr2")))
}
by_state <- list(cluster = "state")
fits <- list(
  classical = by_fixest("iid"),
  one_factor = by_fixest("iid", absorbed = "state"),
  robust = by_fixest("hetero", list(vcov = "HC1")),
  nested = by_fixest(~state, by_state),
  nested_in_coarser_clusters = by_fixest(~region, list(cluster = "region")),
  not_nested = by_fixest(~year, list(cluster = "year"), absorbed = "state"),
  # No state changes its region, so these levels form four unconnected sets. By default fixest assumes one.
  cells = by_fixest("iid", absorbed = "state + region^year", ssc = ssc(K.exact = TRUE)),
  # By default fixest gives all three parts the smaller G.
  two_way = by_fixest(~state + year, list(cluster = "state + year"), ssc = ssc(G.df = "conventional")),
  two_periods = by_fixest(~state, by_state, subset = "year %in% c(2000, 2010)"),
  unbalanced = by_fixest(~state, by_state, subset = unbalanced),
  singletons = by_fixest(~state, by_state, subset = "state > 5 | year == 2003"),
  weighted = by_fixest("iid", weights = "population"),
  weighted_and_clustered = by_fixest(~state, by_state, subset = unbalanced, weights = "population"),
  driscoll_kraay = by_fixest(DK ~ year, list(vcov = "DK", time = "year")),
  driscoll_kraay_3_lags = by_fixest(DK(3) ~ year, list(vcov = "DK", time = "year", lags = 3), absorbed = "state")
)

# Only differences within a term are free of the normalisation.
fit <- feols(formula_of(slopes, "| state + year"), rows_of(unbalanced), fixef.tol = 1e-11)
effects <- lapply(fixef(fit, fixef.tol = 1e-11), function(own) {
  own <- own[order(as.numeric(names(own)))]
  list(levels = as.numeric(names(own)), differences = unname(own - own[1]))
})

fit <- feols(log(homicide) ~ i(rel, ref = -1) | state + year, castle, vcov = ~state)
before <- wald(fit, "rel::-", print = FALSE)
event_study <- list(coef = unname(coef(fit)), stderr = as.vector(se(fit)), statistic = before$stat,
                    df = c(before$df1, before$df2), p_value = before$p)

rows <- rows_of(unbalanced)
with_dummies <- formula_of(slopes, "+ factor(state) + factor(year)")
cr2_of <- function(fit, weights = NULL) {
  shown <- c("log(police)", "unemployment")
  list(weights = weights, stderr = unname(fit$std.error[shown]), p_value = unname(fit$p.value[shown]))
}
cr2 <- list(
  cr2_of(estimatr::lm_robust(formula_of(slopes), rows, clusters = state, fixed_effects = ~state + year, se_type = "CR2")),
  cr2_of(estimatr::lm_robust(with_dummies, rows, weights = population / mean(population), clusters = state,
                             se_type = "CR2"), "population")
)

# The slopes come first, so they keep their places when a cluster takes its own dummy with it.
fit <- lm(with_dummies, rows)
jackknife <- lapply(c(state = "state", year = "year"), function(cluster) {
  unname(sandwich::vcovJK(fit, cluster = rows[[cluster]], center = "estimate")[2:3, 2:3])
})

writeLines(jsonlite::toJSON(list(unbalanced = unbalanced, fits = fits, effects = effects, event_study = event_study,
                                 cr2 = cr2, jackknife = jackknife),
                            digits = I(17), auto_unbox = TRUE, null = "null"), "grouped.json")
