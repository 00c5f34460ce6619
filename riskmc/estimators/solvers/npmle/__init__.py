"""The nonparametric maximum likelihood estimate (NPMLE) of a prior, for `builtin.npmle`."""
