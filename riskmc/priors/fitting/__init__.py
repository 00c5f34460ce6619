"""The empirical Bayes fit of a `Prior`. docs/prior.md has the method and its calibration.

fit         the order of the steps below
regression  the centre, by weighted least squares on the link scale
categories  the prior variance of the levels of each categorical covariate
trend       whether the centre depends on size, and on which measure of it
sample      the weighted units that represent a large data set
shape       the mixture about the centre, and the dependence of its spread on size
null_weight a point mass at 0, which only the false sign rates use
weights     the maximum likelihood weights of a mixture
"""
