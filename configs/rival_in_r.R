# Tweedie's formula, x + sigma^2 * d/dx log f(x), with Lindsey's estimate of the marginal density f: a Poisson
# regression of the histogram's counts on a natural spline.
tweedie <- function(x, spline.df, bin.count = 60) {
  breaks <- seq(min(x), max(x), length.out = bin.count + 1)
  counts <- tabulate(findInterval(x, breaks, all.inside = TRUE), bin.count)
  basis <- splines::ns((breaks[-1] + breaks[-length(breaks)]) / 2, df = spline.df)
  slopes <- coef(glm.fit(cbind(1, basis), counts, family = poisson()))[-1]
  step <- 1e-4
  x + (predict(basis, x + step) - predict(basis, x - step)) %*% slopes / (2 * step)
}

# A share of the means is exponential, and the others are 0.
skewed <- function(k, share) {
  list(theta = rbinom(k, 1, share) * rexp(k, rate = 0.5))
}
