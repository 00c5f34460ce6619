"""Applies estimators to a user's own data, for `shrink`, `fit` and `compare`.

`python_input` and `file_input` build a `Dataset`, which `fit` and `compare` take. `file_shrinkage` and
`file_comparison` repeat those for each group of rows that --by defines. No module here may import
`simulation`, `kernels` or `exact`, directly or indirectly.
"""
