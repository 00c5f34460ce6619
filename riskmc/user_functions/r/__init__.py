"""R functions, adapted to look like Python functions.

    references    the syntax of "file.R:function" and "r:expression"
    loader        the snapshot and the digest of a function's source
    source_cache  the context in which the functions of a file share a process
    adapter       `RFunction`, a callable with a Python signature
    values        the conversion of arguments and results
    session       a source that is loaded in a process, for use from any thread
    process       the child process in which R runs
    host          the program of that process, and the only module that imports rpy2
    runtime.R     the R code that `host` calls

R runs in a child process, one for each source file, because it cannot safely share riskmc's. It is not
thread-safe, a call of it cannot be abandoned, `library()` changes what other files see, and conda's build
needs a newer C++ runtime than the one that NumPy may already have loaded.
"""
