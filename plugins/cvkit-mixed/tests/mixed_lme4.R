# Writes mixed_lme4.json: Rscript mixed_lme4.R, from this folder.
library(lme4)
d <- read.csv("mixed_rows.csv")
d$p <- d$s / d$m
linear <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-11))
general <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-9))
fits <- list(
  weights = lmer(y ~ x + f + (x | g), d, weights = w, offset = o, control = linear),
  uncorrelated = lmer(y ~ x + (x || g), d, REML = FALSE, weights = w, control = linear),
  three_effects = lmer(y ~ x + (x + z | g), d, control = linear),
  crossed_slopes = lmer(y ~ x + (x | g) + (z | h), d, control = linear),
  three_factors = lmer(y ~ x + (1 | a / g) + (1 | h), d, control = linear),
  factor_slope = lmer(y ~ f + (0 + f | h), d, REML = FALSE, control = linear),
  probit = glmer(b ~ x + (1 | g), d, binomial("probit"), control = general),
  cloglog = glmer(cbind(s, m - s) ~ x + (1 | g), d, binomial("cloglog"), control = general),
  proportion = glmer(p ~ x + (x | g), d, binomial, weights = m, control = general),
  exposure = glmer(c ~ x + (1 | g) + (1 | h), d, poisson, offset = log(w), control = general),
  weighted_counts = glmer(c ~ x + (1 | a / g), d, poisson, weights = m, control = general)
)
numbers <- function(x) paste0("[", paste(sprintf("%.10g", x), collapse = ", "), "]")
# lme4's own differences take steps so short that rounding shows in the third digit.
errors <- function(fit) {
  if (isLMM(fit)) return(sqrt(diag(vcov(fit))))
  at <- c(getME(fit, "theta"), fixef(fit))
  steps <- list(ndeps = rep(5e-3, length(at)))
  hessian <- optimHess(at, update(fit, devFunOnly = TRUE), control = steps)
  tail(sqrt(diag(2 * solve(hessian))), length(fixef(fit)))
}
entries <- sapply(names(fits), function(name) {
  fit <- fits[[name]]
  sprintf(
    ' "%s": {\n  "llf": %.10g,\n  "aic": %.10g,\n  "params": %s,\n  "bse": %s,\n  "fitted": %s\n }',
    name, logLik(fit), AIC(fit), numbers(fixef(fit)), numbers(errors(fit)),
    numbers(fitted(fit)[1:6])
  )
})
writeLines(c("{", paste(entries, collapse = ",\n"), "}"), "mixed_lme4.json")
