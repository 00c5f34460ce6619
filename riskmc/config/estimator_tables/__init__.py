"""The kinds of [[estimator]] table: a built-in estimator, a formula, or a user's function."""
