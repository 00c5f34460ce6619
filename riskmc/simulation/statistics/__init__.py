"""Statistical inference from a kernel's sums: estimates, standard errors and diagnostic flags."""
