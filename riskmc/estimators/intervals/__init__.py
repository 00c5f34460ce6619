"""The robust empirical Bayes confidence intervals of Armstrong, Kolesár and Plagborg-Møller (2022).

The linear estimator m + w(x − m), with target m and weight w, has the standard deviation wσ, and a bias that
differs between coordinates. Only the mean square of that bias can be estimated. The interval is therefore
estimate ± χwσ, where χ is the smallest critical value that gives the required coverage, averaged over
coordinates, under every prior with that mean square.

critical_values  χ as a function of the mean squared bias
linear           the intervals of the linear estimators for normal data
counts           their adaptation to the conjugate estimators of Poisson and binomial counts
"""
