# Write ergm.json: what R's ergm gives on the small networks in networks.json.
# Run from this folder: Rscript ergm.R   (conda-forge: r-ergm, r-jsonlite)
suppressMessages(library(ergm))
library(jsonlite)
cases <- fromJSON("networks.json", simplifyDataFrame = FALSE)

build <- function(case) {
  first <- if (is.null(case$attributes$bipartite)) FALSE else sum(case$attributes$bipartite == 0)
  net <- network.initialize(case$n, directed = case$directed, bipartite = first)
  net[case$ties + 1] <- 1
  for (name in names(case$attributes)) net %v% name <- case$attributes[[name]]
  net %n% "w" <- case$w
  net
}

named <- function(values) as.list(values[is.finite(values)])

fit <- function(net, model) {
  if (!is.null(model$unobserved)) net[model$unobserved + 1] <- NA
  arguments <- list(as.formula(paste("net ~", model$formula)), eval.loglik = FALSE)
  if (!is.null(model$offsets)) arguments$offset.coef <- as.numeric(model$offsets)
  if (!is.null(model$constraints)) arguments$constraints <- as.formula(model$constraints)
  mple <- do.call(ergm, c(arguments, estimate = "MPLE"))
  control <- control.ergm(seed = 1, init = model$start, MCMLE.effectiveSize = 200)
  mle <- do.call(ergm, c(arguments, control = list(control)))
  free <- !startsWith(names(coef(mle)), "offset(")
  list(mple = named(coef(mple)[free]), mle = named(coef(mle)[free]), se = named(sqrt(diag(vcov(mle)))[free]))
}

results <- lapply(cases, function(case) {
  net <- build(case)
  statistics <- lapply(case$terms, function(term) as.list(summary(as.formula(paste("net ~", term)))))
  list(statistics = setNames(statistics, case$terms), fits = lapply(case$models, fit, net = net))
})
results$version <- as.character(packageVersion("ergm"))
write_json(results, "ergm.json", auto_unbox = TRUE, digits = 10)
