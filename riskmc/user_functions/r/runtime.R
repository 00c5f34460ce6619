# The R side of an R process. host.py calls the functions whose first parameter is generator_state.
# These definitions have base as their parent environment, so the user's code cannot mask what they call.

MERSENNE_TWISTER_CODE <- 10403L # With R's default methods for rnorm and sample: inversion and rejection.
STATE_LENGTH <- 624L

state <- new.env()
state$snapshot_copies <- character() # The path of each snapshot file's copy, named by its original path.
state$callers <- new.env() # A function of an argument list, for each adapter.

# Values. values.py describes the encoding.

# Return whether a vector is named with its indices in another order, as after split() and unlist().
has_reordered_names <- function(value) {
  if (is.null(names(value))) {
    return(FALSE)
  }
  indices <- match(names(value), seq_along(value))
  !anyNA(indices) && !anyDuplicated(indices) && is.unsorted(indices)
}

encode_value <- function(value, is_nested = TRUE) {
  if (is.null(value)) {
    return(NULL)
  }
  if (is.numeric(value) || is.logical(value) || (is.character(value) && !is.object(value))) {
    if (is.double(value) && has_reordered_names(value)) {
      return(list("reordered double", as.double(value), double()))
    }
    data <- if (is.character(value)) enc2utf8(as.character(value)) else as.double(value)
    is_plain_vector <- is.null(dim(value)) && (is.double(value) || is.character(value))
    return(if (is_plain_vector) data else list(typeof(value), data, as.double(dim(value))))
  }
  if (isS4(value) && methods::is(value, "denseMatrix")) {
    return(encode_value(as.matrix(value)))
  }
  components <- list()
  if (is.factor(value)) {
    components <- list(codes = as.integer(value), levels = levels(value))
  } else if (is.list(value)) {
    components <- as.list(unclass(value))
  }
  serialized <- if (is_nested || !is.list(value)) serialize(value, NULL, xdr = FALSE)
  row_names <- attr(value, "row.names")
  is_reordered <- is.integer(row_names) && is.unsorted(row_names)
  class_name <- if (is_reordered) "reordered data.frame" else class(value)[1]
  list("list", lapply(components, encode_value), names(components), serialized, class_name)
}

decode_value <- function(node) {
  if (is.raw(node)) {
    return(unserialize(node))
  }
  if (!is.list(node)) {
    return(node)
  }
  data <- node[[2]]
  switch(node[[1]],
    list = structure(lapply(data, decode_value), names = node[[3]]),
    data.frame = list2DF(structure(lapply(data, decode_value), names = node[[3]])),
    structure(as.vector(data, node[[1]]), dim = if (length(node[[3]]) > 1) node[[3]])
  )
}

# Files

# Record a file that is about to be read, and return the path from which to read it.
resolve_input <- function(path, mode = "r") {
  if (!is.character(path) || length(path) != 1 || is.na(path)) {
    return(path)
  }
  absolute_path <- normalizePath(path, winslash = "/", mustWork = FALSE)
  if (grepl("[wa+]", mode)) { # A later read must see what is written.
    state$snapshot_copies <- state$snapshot_copies[names(state$snapshot_copies) != absolute_path]
    return(path)
  }
  if (absolute_path %in% names(state$snapshot_copies)) {
    return(state$snapshot_copies[[absolute_path]])
  }
  is_library_file <- any(startsWith(absolute_path, state$ignored_directories))
  if (!is_library_file && file.exists(absolute_path)) {
    state$files <- union(state$files, absolute_path)
  }
  path
}

# Make a function of base evaluate `statement` before its body.
prepend_statement <- function(name, statement) {
  modified <- get(name, baseenv())
  body(modified) <- call("{", statement, body(modified))
  unlockBinding(name, baseenv())
  assign(name, modified, baseenv())
  lockBinding(name, baseenv())
}

# Track the functions through which source, readRDS, load, read.table, scan and the like open files.
install_file_hooks <- function() {
  ignored_directories <- normalizePath(c(tempdir(), R.home(), .libPaths()), winslash = "/")
  state$ignored_directories <- c(paste0(ignored_directories, "/"), "/proc/", "/sys/", "/dev/")
  for (name in c("file", "gzfile", "bzfile", "xzfile")) {
    prepend_statement(name, bquote(description <- .(resolve_input)(description, open)))
  }
  prepend_statement("parse", bquote(if (is.null(text)) file <- .(resolve_input)(file)))
  prepend_statement("dyn.load", bquote(.(resolve_input)(x)))
}

# Write copies of the snapshot's files, with the same directory structure, and return the root of the copies.
install_snapshot <- function(paths, contents) {
  root <- file.path(tempdir(), "snapshot")
  for (index in seq_along(paths)) {
    copy <- file.path(root, sub(":", "", paths[index], fixed = TRUE))
    dir.create(dirname(copy), showWarnings = FALSE, recursive = TRUE)
    writeBin(as.raw(contents[[index]]), copy)
    state$snapshot_copies[paths[index]] <- copy
  }
  root
}

# Evaluation

# Return R's message, with the call that raised the error and the innermost line of the user's code.
describe_error <- function(error, calls) {
  description <- trimws(conditionMessage(error))
  failed_call <- conditionCall(error)
  if (is.call(failed_call) && !is.function(failed_call[[1]])) {
    function_name <- deparse(failed_call[[1]])[1]
    if (!function_name %in% c("user_function", "eval", "source")) {
      description <- paste0("in ", function_name, "(): ", description)
    }
  }
  for (frame_call in rev(calls)) {
    reference <- attr(frame_call, "srcref")
    file_name <- attr(reference, "srcfile")$filename
    if (isTRUE(grepl("[.][Rr]$", file_name))) {
      return(sprintf("%s (%s, line %d)", description, basename(file_name), reference[1]))
    }
  }
  description
}

# Evaluate `expression` with the generator in `generator_state`. Return a list of the encoded value and, unless
# all are empty, the error message, the warnings and the files that were read.
evaluate_request <- function(generator_state, expression) {
  seed <- c(MERSENNE_TWISTER_CODE, STATE_LENGTH, readBin(generator_state, "integer", STATE_LENGTH))
  assign(".Random.seed", seed, globalenv())
  state$files <- character()
  warning_messages <- character()
  error_message <- character()
  calls <- NULL
  record_warning <- function(condition) {
    level <- getOption("warn", 0) # Under options(warn = 2), R converts the warning to an error.
    if (level %in% 0:1) warning_messages <<- c(warning_messages, trimws(conditionMessage(condition)))
    if (level < 2) tryInvokeRestart("muffleWarning")
  }
  value <- tryCatch(
    withCallingHandlers(
      encode_value(expression, is_nested = FALSE),
      warning = record_warning,
      error = function(error) calls <<- sys.calls()
    ),
    error = function(error) {
      error_message <<- describe_error(error, calls)
      NULL
    }
  )
  events <- list(error_message, warning_messages, state$files)
  if (any(lengths(events))) c(list(value), lapply(events, enc2utf8)) else list(value)
}

# Loading

# Return the string constants of R code and of the .R files that they name, and load each package that the code
# names as in pkg::f. A package that a call loaded could draw random numbers in that call only.
scan_code <- function(code, strings = character()) {
  parsed <- tryCatch(parse(text = code, keep.source = TRUE), error = function(error) NULL)
  tokens <- if (length(parsed)) utils::getParseData(parsed)
  for (package in unique(tokens$text[tokens$token == "SYMBOL_PACKAGE"])) {
    requireNamespace(package, quietly = TRUE)
  }
  constants <- grep("^[\"']", tokens$text[tokens$token == "STR_CONST"], value = TRUE)
  new_strings <- setdiff(vapply(constants, str2lang, ""), strings)
  new_strings <- new_strings[validUTF8(new_strings)]
  strings <- c(strings, new_strings)
  for (path in grep("[.][Rr]$", new_strings, value = TRUE)) {
    if (utils::file_test("-f", path)) strings <- scan_code(readLines(path, warn = FALSE), strings)
  }
  strings
}

# Source the file at `path` into the global environment or, if `path` is NULL, only scan `code`.
load_source <- function(generator_state, directory, path, code, snapshot_paths, snapshot_contents) {
  evaluate_request(generator_state, {
    options(keep.source = TRUE)
    root <- install_snapshot(snapshot_paths, snapshot_contents)
    install_file_hooks()
    if (!dir.exists(directory)) { # A worker on another machine has only the snapshot.
      directory <- file.path(root, sub(":", "", directory, fixed = TRUE))
      dir.create(directory, showWarnings = FALSE, recursive = TRUE)
    }
    setwd(directory)
    if (!is.null(path)) {
      code <- readLines(path, warn = FALSE, encoding = "UTF-8")
      eval(parse(text = code, srcfile = srcfilecopy(basename(path), code)), globalenv())
    }
    strings <- scan_code(code)
    packages <- sort(setdiff(loadedNamespaces(), "base"), method = "radix")
    list(
      strings = as.list(strings),
      versions = as.list(c(R.version.string, paste(packages, vapply(packages, getNamespaceVersion, "")))),
      libraries = as.list(unique(c(.libPaths(), dirname(vapply(packages, getNamespaceInfo, "", "path"))))),
      native_libraries = list(extSoftVersion()[["BLAS"]], La_library()),
      global_functions = as.list(Filter(function(name) is.function(get(name, globalenv())), ls(globalenv())))
    )
  })
}

extend_snapshot <- function(generator_state, paths, contents) {
  evaluate_request(generator_state, install_snapshot(paths, contents))
}

find_function <- function(code) {
  user_function <- eval(parse(text = code), globalenv())
  if (!is.function(user_function)) stop("it is not a function", call. = FALSE)
  user_function
}

# Return the value of a default that is a literal, or the first of a vector of text choices; otherwise NULL.
get_literal <- function(default) {
  if (is.call(default) && identical(default[[1]], quote(c)) && length(default) > 1) {
    return(if (all(vapply(as.list(default)[-1], is.character, TRUE))) default[[2]])
  }
  if (is.call(default) && identical(default[[1]], quote(`-`)) && length(default) == 2) {
    return(if (is.numeric(default[[2]])) -default[[2]])
  }
  if (is.atomic(default) && length(default) == 1 && !is.na(default)) default
}

# Describe each formal. Its kind is "required", "literal" (which includes NULL) or "expression".
describe_function <- function(generator_state, code) {
  evaluate_request(generator_state, {
    user_function <- find_function(code)
    defaults <- as.list(formals(args(user_function)))
    body_text <- paste(deparse(body(user_function)), collapse = "")
    lapply(names(defaults), function(name) {
      if (identical(defaults[[name]], quote(expr = ))) {
        is_optional <- grepl(paste0("missing(", name, ")"), body_text, fixed = TRUE)
        return(list(name = name, kind = if (is_optional) "literal" else "required", value = NULL))
      }
      literal <- get_literal(defaults[[name]])
      is_literal <- !is.null(literal) || is.null(defaults[[name]])
      list(name = name, kind = if (is_literal) "literal" else "expression", value = literal)
    })
  })
}

# Calling

# Return a function that calls the user's function with a named list of arguments, and selects its outputs.
create_caller <- function(code, output_names, output_codes) {
  scope <- list2env(list(user_function = find_function(code)), parent = globalenv())
  outputs <- structure(lapply(output_codes, str2lang), names = output_names)
  function(arguments) {
    # The call holds symbols instead of values, which substitute() and match.call() would have to deparse.
    symbols <- sapply(names(arguments), as.name, simplify = FALSE)
    result <- eval(as.call(c(quote(user_function), symbols)), list2env(arguments, parent = scope))
    if (!length(outputs)) {
      return(result)
    }
    components <- if (is.list(result)) unclass(result)[nzchar(names(result))]
    lapply(outputs, eval, c(list(. = result), components), globalenv())
  }
}

define_caller <- function(generator_state, key, code, output_names, output_codes) {
  evaluate_request(generator_state, {
    state$callers[[key]] <- create_caller(code, output_names, output_codes)
    NULL
  })
}

# `header` is the key of a caller, followed by the name of each encoded argument in `...`.
call_function <- function(generator_state, header, ...) {
  evaluate_request(generator_state, {
    state$callers[[header[1]]](structure(lapply(list(...), decode_value), names = header[-1]))
  })
}
