# Writes plots.json: what emmeans, car and lm give for the figures. Run it from the repository's root.
library(emmeans)
wages <- read.csv("src/linmod/datasets/wages.csv")

# A 2x2x2 factorial in six blocks of four, which confound the three-way interaction.
trial <- expand.grid(a = 0:1, b = 0:1, c = 0:1, round = 0:2)
trial$block <- factor(2 * trial$round + (trial$a + trial$b + trial$c) %% 2)
trial$y <- 3 * trial$a - trial$a * trial$b + as.integer(trial$block) + 2 * sin(seq_len(24)^2)
means <- as.data.frame(emmeans(lm(y ~ block + a * b * c, trial), ~ a | b))

curved <- lm(wage ~ educ + poly(exper, 2) + sex, wages)
weighted <- lm(wage ~ educ + exper + sex, wages, weights = 1 + exper %% 5)
pdf(NULL)
added <- car::avPlots(weighted, id = FALSE)

runs <- expand.grid(A = c(-1, 1), B = c(-1, 1), C = c(-1, 1), D = c(-1, 1))
runs$y <- 20 + 6 * runs$A - 4 * runs$C + 3 * runs$A * runs$C + sin(seq_len(16)^2)
effects <- 2 * coef(lm(y ~ A * B * C * D, runs))[-1]
first <- 1.5 * median(abs(effects))
pseudo <- 1.5 * median(abs(effects)[abs(effects) < 2.5 * first])

answers <- list(
  means = means[c("emmean", "lower.CL", "upper.CL")],
  partial = unname(residuals(curved, "partial")[1:20, "poly(exper, 2)"]),
  added = lapply(unname(added), function(panel) unname(panel[1:20, ])),
  effects = unname(effects),
  margins = pseudo * qt(c((1 + 0.95^(1 / 15)) / 2, 0.975), 5),
  active = names(sort(-abs(effects[abs(effects) > pseudo * qt(0.975, 5)]))),
  effects_without_a_run = unname(2 * coef(lm(y ~ (A + B + C + D)^2, runs[-1, ]))[-1])
)
jsonlite::write_json(answers, "tests/reference/plots.json", digits = I(17), dataframe = "columns")
