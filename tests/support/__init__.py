"""Shared helpers, sample tables and slow reference implementations for the tests."""
