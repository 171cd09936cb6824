# Writes pql_mass.json: Rscript pql_mass.R, from this folder.
library(MASS)
library(nlme)
d <- read.csv("pql_rows.csv")
tight <- lmeControl(msMaxIter = 1000, niterEM = 200)
pql <- function(...) glmmPQL(..., data = d, control = tight, verbose = FALSE)
fits <- list(
  slopes = pql(c ~ x, ~ x | g, poisson),
  nested = pql(cbind(s, m - s) ~ x, ~ 1 | a / g, binomial("probit")),
  exposure = pql(c ~ x + offset(log(m)), ~ 1 | g, poisson),
  gaps = pql(cbind(s, m - s) ~ x, ~ 1 | g, binomial, correlation = corAR1(form = ~ t | g)),
  nested_gaps = pql(c ~ x, ~ 1 | a / g, poisson, correlation = corAR1(form = ~ t | a / g)),
  slopes_gaps = pql(c ~ x, ~ x | g, poisson, correlation = corAR1(form = ~ t | g))
)
entries <- sapply(fits, function(fit) {
  serial <- fit$modelStruct$corStruct
  phi <- if (is.null(serial)) 0 else coef(serial, unconstrained = FALSE)
  paste(sprintf("%.8g", c(fixef(fit), sqrt(diag(fit$varFix)), fit$sigma, phi)), collapse = ", ")
})
writeLines(c("{", paste0(' "', names(fits), '": [', entries, "]", collapse = ",\n"), "}"), "pql_mass.json")
