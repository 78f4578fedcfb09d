# Writes time.json: a shuffled panel with gaps, and what R says about it. Run `Rscript time.R` in this folder.
# Needs fixest, sandwich, lmtest, car, numDeriv and jsonlite. The tests read the JSON, and do not need R.
suppressMessages(for (package in c("sandwich", "lmtest")) library(package, character.only = TRUE))
fixest::setFixest_notes(FALSE)
set.seed(4)

d <- expand.grid(year = 2001:2022, firm = paste0("f", 1:7), stringsAsFactors = FALSE)
d$x <- round(rnorm(nrow(d), 5), 3)
d$w <- round(runif(nrow(d), 0.5, 2), 2)
d$y <- round(ave(0.8 * d$x + rnorm(nrow(d)), d$firm, FUN = function(e) filter(e + 2, 0.5, "recursive", init = 12)), 3)
d <- d[d$year != 2010 | d$firm == "f1", ]
d <- d[-c(25, 26, 50, 90), ]
d$x[c(12, 70)] <- NA
d <- d[sample(nrow(d)), ]
rownames(d) <- NULL

at <- function(x, k) x[match(paste(d$firm, d$year - k), paste(d$firm, d$year))]
lag <- function(x, k = 1) drop(sapply(k, at, x = x))
lead <- function(x, k = 1) lag(x, -k)
diff <- function(x, k = 1) x - lag(x, k)
fit_to <- function(text, ...) eval(bquote(lm(.(as.formula(text, globalenv())), d, ..(list(...))), splice = TRUE))
used <- function(fit) d[rownames(model.frame(fit)), ]

fits <- lapply(c("y ~ lag(x, 0:2)", "diff(y) ~ lag(diff(x)) + lead(x, c(1, 4))", "y ~ lag(log(y), 2):x + diff(x, 3)"),
               function(text) list(formula = text, nobs = nobs(fit_to(text)), coef = unname(coef(fit_to(text)))))

# Sandwiches by the double sum over rows. The subset leaves a year with no rows at all.
fit <- fit_to("y ~ lag(x, 0:1)", weights = quote(w), subset = quote(year != 2015))
rows <- used(fit); n <- nobs(fit); periods <- length(unique(rows$year))
kernel <- pmax(1 - abs(outer(rows$year, rows$year, "-")) / 4, 0)
around <- function(kernel) unname(bread(fit) %*% t(estfun(fit)) %*% kernel %*% estfun(fit) %*% bread(fit)) / n^2
sandwiches <- list(HAC = around(kernel * outer(rows$firm, rows$firm, "==")) * n / (n - 3),
                   DK = around(kernel) * (n - 1) / (n - 3) * periods / (periods - 1))
dk <- summary(fixest::feols(y ~ x, d), vcov = DK ~ year)
fixest_dk <- list(stderr = unname(fixest::se(dk)), p_value = unname(fixest::pvalue(dk)))

# Serial tests from dense matrices, on more than 100 rows and on fewer.
serial <- lapply(c(2030, 2012), function(last) {
  fit <- fit_to("y ~ x", subset = bquote(year <= .(last)))
  rows <- used(fit); e <- resid(fit); X <- model.matrix(fit); n <- length(e)
  before <- function(k) match(paste(rows$firm, rows$year - k), paste(rows$firm, rows$year))
  D <- (diag(n) - diag(n)[before(1), ])[!is.na(before(1)), ]
  M <- diag(n) - X %*% solve(crossprod(X), t(X))
  values <- head(eigen(M %*% crossprod(D) %*% M, symmetric = TRUE)$values, n - 2)
  statistic <- sum((D %*% e)^2) / sum(e^2)
  imhof <- Vectorize(function(u) sin(sum(atan((values - statistic) * u)) / 2) / u / prod(1 + ((values - statistic) * u)^2)^0.25)
  lower <- if (n < 100) 0.5 - integrate(imhof, 0, Inf, rel.tol = 1e-12)$value / pi else
    pnorm(statistic, mean(values), sqrt(2 * sum((values - mean(values))^2) / ((n - 2) * n)))
  lagged <- sapply(1:2, function(k) ifelse(is.na(before(k)), 0, e[before(k)]))
  list(last = last, durbin_watson = c(statistic, lower), breusch_godfrey = n * summary(lm(e ~ X + lagged))$r.squared)
})

fit <- fit_to("y ~ lag(y, 1:2) + lag(x, 0:1)")
b <- setNames(coef(fit), c("a", "r1", "r2", "b0", "b1"))
long_run <- unlist(car::deltaMethod(b, "(b0 + b1) / (1 - r1 - r2)", unname(vcov(fit)))[1:2], use.names = FALSE)

# Forecasts for one firm. The variance has the coefficients' part, by a numerical gradient, and the moving average's.
future <- c(5, 6, 4, 5.5)
history <- d[d$firm == "f3", ]; history <- history[order(history$year), ]
path <- function(b) {
  y <- tail(history$y, 2); x <- c(tail(history$x, 1), future)
  for (h in seq_along(future)) y <- c(y, sum(b * c(1, y[h + 1], y[h], x[h + 1], x[h])))
  y[-(1:2)]
}
gradient <- numDeriv::jacobian(path, b)
of_mean <- rowSums(gradient %*% vcov(fit) * gradient)
of_errors <- sigma(fit)^2 * cumsum(c(1, ARMAtoMA(b[2:3], lag.max = length(future) - 1))^2)
forecast <- list(x = future, fit = path(b), confidence = sqrt(of_mean), prediction = sqrt(of_mean + of_errors),
                 upper = path(b) + qt(0.95, df.residual(fit)) * sqrt(of_mean + of_errors))

writeLines(jsonlite::toJSON(list(data = as.list(d), fits = fits, sandwiches = sandwiches, fixest_dk = fixest_dk,
                                 serial = serial, long_run = long_run, forecast = forecast),
                            digits = I(17), auto_unbox = TRUE, na = "null"), "time.json")
