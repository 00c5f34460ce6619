"""Priors that are scale mixtures of centred normals, for `builtin.ash` and `builtin.horseshoe`."""
