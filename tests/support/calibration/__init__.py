"""Cases with known risks, and measurements of how often riskmc's 95% intervals cover those risks.

The tests run these measurements on few seeds. The scripts in benchmarks/interval_calibration/ run them on
many, and print the tables of docs/validation.md.
"""
