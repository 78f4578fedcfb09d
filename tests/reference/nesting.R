# Writes nesting.json: what R says about nested and aliased designs. Run `Rscript nesting.R` in this folder.
# Needs emmeans and jsonlite. The JSON holds the generated data too, so the tests do not need R.
suppressMessages(library(emmeans))
emm_options(msg.interaction = FALSE, msg.nesting = FALSE)
set.seed(1)

# Repeat each unit a random number of times, so that no weighting is right by the luck of balance.
observe <- function(units, unit_name) {
  d <- units[rep(seq_len(nrow(units)), sample(2:4, nrow(units), replace = TRUE)), ]
  d$x <- round(rnorm(nrow(d)), 3)
  d$y <- round(d$x + rnorm(nlevels(d[[unit_name]]))[d[[unit_name]]] + rnorm(nrow(d)), 3)
  d
}

# Three levels with unequal numbers of children. room and seat are the labels that each parent reuses.
rooms <- data.frame(school = rep(c("A", "B", "C"), c(2, 3, 4)), room = paste0("r", sequence(c(2, 3, 4))))
seats <- c(2, 4, 3, 1, 2, 2, 5, 3, 2)
pupils <- cbind(rooms[rep(1:9, seats), ], seat = paste0("s", sequence(seats)))
pupils <- transform(pupils, class = paste0(school, room), pupil = paste0(school, room, seat))
schools <- observe(as.data.frame(lapply(pupils, factor)), "pupil")

# Subjects within the cells of two crossed factors, each seen at three times.
cells <- expand.grid(gender = c("f", "m"), treatment = c("a", "b", "c"))
sizes <- c(2, 3, 4, 2, 3, 5)
subjects <- cbind(cells[rep(1:6, sizes), ], number = factor(paste0("n", sequence(sizes))),
                  subject = factor(sprintf("p%02d", 1:19)))
trial <- observe(merge(subjects, data.frame(time = factor(c("t1", "t2", "t3")))), "subject")
trial$dose <- round(sqrt(as.integer(trial$subject)), 3)
sets <- list(schools = schools, trial = trial)

estimates <- function(table) list(estimate = table[[attr(table, "estName")]], stderr = table$SE)

nested <- function(set, formula, variable, by = NULL) {
  m <- lm(as.formula(formula), sets[[set]])
  means <- emmeans(m, variable, by = by)
  differences <- summary(pairs(means, adjust = "holm"))
  list(data = set, formula = formula, variable = variable, by = by, means = estimates(summary(means)),
       pairwise = c(estimates(differences), list(p_value = differences$p.value)))
}

# joint_tests rounds its F ratios, so each is computed again from the linear functions that it tested.
# It rounds those too, to 7 digits.
joint <- function(set, formula) {
  m <- lm(as.formula(formula), sets[[set]])
  kept <- !is.na(coef(m))
  tests <- lapply(attr(joint_tests(m), "est.fcns"), function(functions) {
    functions <- functions[, kept, drop = FALSE]
    values <- functions %*% coef(m)[kept]
    covariance <- functions %*% vcov(m, complete = FALSE) %*% t(functions)
    list(df = nrow(functions), statistic = drop(t(values) %*% solve(covariance, values)) / nrow(functions))
  })
  list(data = set, formula = formula, tests = tests)
}

sequential <- function(set, formula) {
  m <- lm(as.formula(formula), sets[[set]])
  table <- anova(m)
  list(data = set, formula = formula, df = table$Df, sum_sq = table$`Sum Sq`, fitted = unname(head(fitted(m))))
}

answers <- list(
  data = sets,
  means = list(
    nested("schools", "y ~ school/class + x", "school"),
    nested("schools", "y ~ school/room + x", "school"),
    nested("schools", "y ~ school + class + x", "class", by = "school"),
    nested("schools", "y ~ school/room", "room", by = "school"),
    nested("schools", "y ~ school/room", "room"),
    nested("schools", "y ~ school + class + pupil + x", "school"),
    nested("schools", "y ~ school/room/seat + x", "school"),
    nested("schools", "y ~ school + class + pupil", "class"),
    nested("trial", "y ~ treatment*time + subject", "treatment", by = "time"),
    nested("trial", "y ~ treatment*gender*time + subject", "treatment"),
    nested("trial", "y ~ treatment*gender*time + subject", "time")
  ),
  joint = list(
    joint("schools", "y ~ school/class"),
    joint("schools", "y ~ school/room"),
    joint("schools", "y ~ school/room/seat"),
    joint("schools", "y ~ school/class/pupil"),
    joint("trial", "y ~ treatment*time + treatment:subject"),
    joint("trial", "y ~ treatment*gender*time + treatment:gender:number")
  ),
  sequential = list(
    sequential("trial", "y ~ dose + x + subject"),
    sequential("trial", "y ~ 0 + dose + x + subject"),
    sequential("trial", "y ~ treatment*time + gender + subject"),
    sequential("schools", "y ~ school + x + class + pupil")
  )
)
jsonlite::write_json(answers, "nesting.json", digits = I(17), dataframe = "columns", auto_unbox = TRUE, null = "null")
