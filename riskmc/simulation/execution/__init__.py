"""The scheduling of jobs on threads, processes or a Dask cluster, and the diagnosis of a failed replicate."""
