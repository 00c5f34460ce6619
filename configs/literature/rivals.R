# Designs and short stand-ins in base R, for three studies.

# Returns the ridge coefficients that minimise generalised cross-validation, with `weights` on the penalty.
ridge_gcv <- function(design, response, weights = 1) {
  scales <- rep_len(1 / sqrt(weights), ncol(design))
  parts <- svd(sweep(design, 2, scales, "*"))
  projections <- drop(crossprod(parts$u, response))
  fits <- lapply(10^seq(-2, 3, 0.25), function(penalty) {
    factors <- parts$d^2 / (parts$d^2 + penalty)
    residuals <- response - parts$u %*% (factors * projections)
    list(
      estimate = scales * drop(parts$v %*% (factors * projections / parts$d)),
      score = sum(residuals^2) / (length(response) - sum(factors))^2
    )
  })
  fits[[which.min(sapply(fits, `[[`, "score"))]]$estimate
}

# Penalises the first `signal_count` coefficients a hundred times less than the rest.
grouped_ridge <- function(design, response, signal_count) {
  ridge_gcv(design, response, ifelse(seq_len(ncol(design)) <= signal_count, 0.01, 1))
}

least_squares <- function(design, response) unname(lm.fit(design, response)$coefficients)

# Draws a k by 2k mean matrix of the given rank. riskmc adds unit noise.
low_rank <- function(k, rank) {
  list(theta = matrix(rnorm(k * rank), k) %*% matrix(rnorm(rank * 2 * k), rank), sigma = 1)
}

# Applies the positive part of Efron and Morris's shrinkage to the singular values.
efron_morris_matrix <- function(x, sigma) {
  parts <- svd(x / sigma)
  values <- pmax(parts$d - (ncol(x) - nrow(x) - 1) / parts$d, 0)
  sigma * parts$u %*% (values * t(parts$v))
}

# Keeps the singular values above the edge of the noise's spectrum.
truncated_svd <- function(x, sigma) {
  parts <- svd(x / sigma)
  values <- parts$d * (parts$d > sqrt(nrow(x)) + sqrt(ncol(x)))
  sigma * parts$u %*% (values * t(parts$v))
}
