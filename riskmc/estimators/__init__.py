"""Estimators: the protocol in `base`, its subclasses in `forms`, and the built-in ones in `builtin`."""
