"""Maximum marginal likelihood for conjugate priors, from Poisson or binomial counts."""
