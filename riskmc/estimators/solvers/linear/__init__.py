"""Estimation of the prior variance A in the model x ~ N(m, A + σ²), for `builtin.linear`."""
