"""Fingerprints of everything on which a result depends. Stored work is reused only if they match.

A *row* is one θ with one configured estimator, in a *problem*: one noise model and loss. A *part* is rows
that one kernel simulates on the same draws. A row's *key* identifies its sums to the last bit. It omits the
replicate count and the other rows, except where they affect the rounding. A *probe* is a fixed test
replicate, on which a user's function reveals state that the digest of its code omits.
"""

import dataclasses
import hashlib
import uuid
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, override

from riskmc.config.study import Problem, Study
from riskmc.errors import logger
from riskmc.estimators.base import ConfiguredEstimator, Estimator, EstimatorOutput
from riskmc.estimators.forms.user import UserEstimator, is_user_function
from riskmc.exact.memoization import EstimatorCall
from riskmc.jit.linker import LinkedValue, Linker, compute_digest
from riskmc.kernels.controls import select_oracle_controls
from riskmc.kernels.row_set import RowSet
from riskmc.models.base import Model
from riskmc.models.data_function import DataFunction
from riskmc.models.theta import ThetaSpec
from riskmc.simulation.checkpoint.environment import FileHasher, hash_bytes
from riskmc.simulation.checkpoint.function_digest import digest_user_function
from riskmc.simulation.checkpoint.input_files import InputFiles
from riskmc.simulation.checkpoint.value_digest import ValueDigester
from riskmc.simulation.execution.job_parts import is_divisible, split_by_kernel
from riskmc.simulation.execution.summation import get_max_leaf_size
from riskmc.simulation.planner import Job
from riskmc.simulation.validation.function_snapshot import build_probe_calls
from riskmc.simulation.validation.probes import draw_probes, limit_probe_count
from riskmc.user_functions.checks import run_probe
from riskmc.user_functions.function import UserFunction
from riskmc.user_functions.return_values import flatten_numbers

KEY_LENGTH = 16
"""The number of bytes in a key."""
PROBE_COUNT = 2
"""The number of probes of each row. It is constant, so that a key does not depend on the replicate count."""

IGNORED_FIELDS: dict[type, tuple[str, ...]] = {
    Problem: (
        "theta_specs",
        "configured_estimators",
        "baseline_index",
        "loss_group_index",
        "appears_in_table",
    ),
    ThetaSpec: ("label", "parameter_labels"),
    DataFunction: ("label", "used_keys", "values_per_replicate", "scale_aliases", "covariate_count"),
    ConfiguredEstimator: ("label", "parameter_labels"),
    Estimator: ("specializations",),
    UserEstimator: ("function", "identity", "compile"),
}
"""The fields that are for display, that follow from the other rows, or that are described separately.

Every other field of these and of riskmc's other dataclasses is hashed, so a new setting needs no edit here.
"""


class Fingerprint(NamedTuple):
    """The identity of a stored result."""

    key: bytes
    function_digests: frozenset[str]
    """The user's functions that computed it, whose input files must be unchanged too."""


def _compute_code_digest(linked: LinkedValue, source_digest: str) -> str:
    """Hash the reachable code and constants, plus `source_digest` if they include an unhashed object."""
    return compute_digest(linked.digest, source_digest) if linked.is_opaque else linked.digest


def compute_estimator_digest(estimator: Estimator) -> str:
    """Return the digest of a user-defined estimator's code, for the metadata of a table."""
    assert isinstance(estimator, UserEstimator)
    return _compute_code_digest(estimator.link_adapter(), estimator.user_function.digest)


def compute_function_digest(user_function: UserFunction) -> str:
    """Return the digest of the code of a data function, loss or metric, for the metadata of a table."""
    return _compute_code_digest(Linker().link(user_function.function), user_function.digest)


def _combine(fingerprints: Sequence[Fingerprint], *descriptions: object) -> Fingerprint:
    """Return the fingerprint of a result that depends on others, and on values with a complete `repr`."""
    content = b"".join(fingerprint.key for fingerprint in fingerprints) + repr(descriptions).encode()
    function_digests = frozenset[str]().union(*(fingerprint.function_digests for fingerprint in fingerprints))
    return Fingerprint(hashlib.sha256(content).digest()[:KEY_LENGTH], function_digests)


def _list_user_functions(study: Study) -> Iterable[UserFunction]:
    """Return the study's user-defined estimators, data functions, losses and metrics."""
    functions: dict[UserFunction, object] = {}
    for problem in study.problems:
        functions |= problem.user_function_roles
        for configured in filter(is_user_function, problem.configured_estimators):
            functions[configured.estimator.user_function] = None
    return functions


def _list_fields(value: Any) -> list[tuple[str, Any]]:
    """Return the names and values of the fields of a dataclass, without IGNORED_FIELDS."""
    ignored = {name for cls, names in IGNORED_FIELDS.items() if isinstance(value, cls) for name in names}
    fields = dataclasses.fields(value)
    return [(field.name, getattr(value, field.name)) for field in fields if field.name not in ignored]


def _hash_output(compute_output: Callable[[], EstimatorOutput]) -> str:
    """Call a user's estimator, and return a digest of all the numbers that it returns."""
    return hash_bytes(flatten_numbers(run_probe(compute_output).arrays.values()).tobytes())


class _StudyDigester(ValueDigester):
    """A traversal of a study's objects, which omits their caches and substitutes the functions' digests."""

    def __init__(self, file_hasher: FileHasher, known_digests: dict[UserFunction, str]) -> None:
        super().__init__(file_hasher)
        self._known_digests = known_digests
        self.function_digests: set[str] = set()
        """The digests of the user's functions that were reached."""

    @override
    def _get_state(self, value: Any) -> object:
        if isinstance(value, UserFunction):
            self.function_digests.add(self._known_digests[value])
            return self._known_digests[value], value.is_jitted
        if isinstance(value, Model):
            attributes = vars(value).items()
            return [
                item
                for item in attributes
                if not isinstance(getattr(type(value), item[0], None), cached_property)
            ]
        if not (dataclasses.is_dataclass(value) and type(value).__module__.startswith("riskmc.")):
            return super()._get_state(value)
        state = _list_fields(value)
        if isinstance(value, UserEstimator):
            state.append(("compile", bool(value.compile)))
        if isinstance(value, DataFunction):
            state.append(("used_keys", [key for key in value.vector_keys if key in value.used_keys]))
        return state


class _ProbedRow(NamedTuple):
    """One θ with one estimator, apart from how it is simulated."""

    fingerprint: Fingerprint
    depends_on_batch: bool
    """True for a batched function whose rounding depends on the other replicates in its call."""


class Fingerprints:
    """The fingerprints of a study's rows, jobs and calls.

    Create it before the study is validated. The constructor records the state that running the user-defined
    functions could change; the probes, which are slower, run only when a fingerprint is first needed.
    """

    def __init__(self, study: Study) -> None:
        self._file_hasher = FileHasher()
        self._function_digests: dict[UserFunction, str] = {}
        self._unknown_dependencies: dict[str, str] = {}
        """The dependency that prevents reuse, by the name of the function."""
        for function in _list_user_functions(study):
            digest, unknown_dependency = digest_user_function(function, self._file_hasher)
            self._function_digests[function] = digest
            if unknown_dependency:
                self._unknown_dependencies[function.name] = unknown_dependency
        self.input_files = InputFiles(self._function_digests, self._file_hasher)

        self._value_fingerprints: dict[Hashable, Fingerprint] = {}
        self._thetas: dict[Fingerprint, Fingerprint] = {}
        self._rows: dict[tuple[Fingerprint, Fingerprint], _ProbedRow] = {}

    def warn_of_unknown_dependencies(self) -> None:
        """Name, once, each function whose work cannot be reused."""
        while self._unknown_dependencies:
            name, dependency = self._unknown_dependencies.popitem()
            logger.warning(
                f"The rows of {name} cannot be resumed or reused, because a change behind {dependency} "
                'cannot be detected. To enable that, name the function as "file.py:function".'
            )

    def _fingerprint_value(self, value: object) -> Fingerprint:
        """Return the fingerprint of any object of the study, or a random one if it is not traversable."""
        digester = _StudyDigester(self._file_hasher, self._function_digests)
        digest = digester.compute_digest(value)
        key = _combine([], uuid.uuid4() if digester.unknown_dependency else digest).key
        return Fingerprint(key, frozenset(digester.function_digests))

    def _get_fingerprint(self, value: Hashable) -> Fingerprint:
        """Return the cached fingerprint of an immutable object that is compared by identity."""
        if value not in self._value_fingerprints:
            self._value_fingerprints[value] = self._fingerprint_value(value)
        return self._value_fingerprints[value]

    def _probe_theta(self, problem: Problem, theta_index: int) -> Fingerprint:
        """Return the fingerprint of one θ of a problem, with probes of a data function, loss and metrics."""
        theta_spec = problem.theta_specs[theta_index]
        fingerprint = _combine([self._get_fingerprint(problem), self._get_fingerprint(theta_spec)])
        if fingerprint not in self._thetas:
            # Only the ordinary estimator is scored, so that the outputs do not depend on the others.
            problem = dataclasses.replace(
                problem, theta_specs=(theta_spec,), configured_estimators=(problem.ordinary_estimator,)
            )
            probe_calls = build_probe_calls(problem, limit_probe_count(problem, PROBE_COUNT)).values()
            outputs = [hash_bytes(probe_call.record_result().values.tobytes()) for probe_call in probe_calls]
            self._thetas[fingerprint] = _combine([fingerprint], outputs)
        return self._thetas[fingerprint]

    def _probe_row(self, problem: Problem, theta_index: int, configured: ConfiguredEstimator) -> _ProbedRow:
        """Return the fingerprint of an estimator at one θ."""
        row = self._probe_theta(problem, theta_index), self._get_fingerprint(configured)
        if not is_user_function(configured):
            return _ProbedRow(_combine(row), depends_on_batch=False)
        if row not in self._rows:
            # The probes depend on the index of θ, so it is made the only one.
            problem = dataclasses.replace(problem, theta_specs=(problem.theta_specs[theta_index],))
            batch = draw_probes(problem, 0, slice(0, limit_probe_count(problem, PROBE_COUNT)))
            outputs = _hash_output(partial(configured.estimate, batch))
            depends_on_batch = configured.estimator.tags.is_batched and outputs != _hash_output(
                partial(configured.estimator.compute_unbatched_output, configured, batch)
            )
            self._rows[row] = _ProbedRow(_combine(row, outputs), depends_on_batch)
        return self._rows[row]

    def compute_row_fingerprints(self, part: Job) -> list[Fingerprint]:
        """Return the fingerprint of the sums of each row of a part."""
        row_set = part.row_set
        problem = row_set.problem
        index_pairs = zip(row_set.theta_indices.tolist(), row_set.estimator_indices.tolist(), strict=True)
        rows = [
            self._probe_row(problem, theta_index, problem.configured_estimators[estimator_index])
            for theta_index, estimator_index in index_pairs
        ]
        max_leaf_size = get_max_leaf_size(row_set)
        draws = (
            row_set.seed,
            row_set.first_replicate,
            row_set.draws_sufficient_statistics,
            row_set.reports_coordinates,
            row_set.on_gpu,
            type(row_set.ordinary_risk).__name__,
            max_leaf_size,
            # Smaller groups divide the leaves, which then cannot be extended.
            row_set.replicate_count if max_leaf_size > 1 << row_set.log2_group_size else None,
        )
        oracle_rows = select_oracle_controls(row_set)
        variants = zip(row_set.is_centred.tolist(), row_set.uses_importance_sampling.tolist(), strict=True)
        fingerprints = [
            _combine([row.fingerprint], draws, variant, index in oracle_rows)
            for index, (row, variant) in enumerate(zip(rows, variants, strict=True))
        ]

        all_rows = _combine(fingerprints, _list_baseline_rows(part) if row_set.pairs_replicates else None)
        whole_job = _combine([all_rows], row_set.replicate_count, _list_baseline_rows(part))

        def add_context(index: int) -> Fingerprint:
            """Add whatever else affects the rounding of a row's sums."""
            if rows[index].depends_on_batch or row_set.reports_coordinates:
                return _combine([fingerprints[index], whole_job])
            if not is_divisible(part):
                return _combine([fingerprints[index], all_rows], index)
            if row_set.uses_general_kernel[index]:
                return fingerprints[index]
            if row_set.draws_sufficient_statistics and not row_set.on_gpu:
                return _combine([fingerprints[index]], _supplies_shared_statistics(row_set, index))
            return _combine([fingerprints[index], all_rows], index)  # The θ share sums over coordinates.

        return list(map(add_context, range(row_set.row_count)))

    def compute_job_fingerprint(self, job: Job) -> Fingerprint:
        """Return the fingerprint of the estimates of a whole job."""
        parts = split_by_kernel(job)
        return _combine(
            [fingerprint for part in parts for fingerprint in self.compute_row_fingerprints(part.job)],
            [part.rows.tolist() for part in parts],
            job.row_set.replicate_count,
            job.row_set.variant_indices.tolist(),
            _list_baseline_rows(job),
            job.is_exact_tie.tolist(),
            job.ordinary_control_means.tolist(),
        )

    def compute_call_fingerprint(self, call: EstimatorCall) -> Fingerprint:
        """Return the fingerprint of the result of a check or a diagnostic evaluation."""
        rows = [
            self._probe_row(call.problem, call.theta_index, configured).fingerprint
            for configured in call.configured_estimators
        ]
        return _combine([*rows, self._fingerprint_value(call.inputs)])


def _supplies_shared_statistics(row_set: RowSet, row: int) -> bool:
    """Return whether a row is in the variant whose sufficient statistics the later variants reuse.

    The kernel has separate code for that variant, which may round differently.
    """
    can_share = row_set.problem.model.has_additive_noise and not row_set.uses_importance_sampling[row]
    return can_share and bool(row_set.variant_indices[row] == 0)


def _list_baseline_rows(job: Job) -> list[int] | None:
    """Return the baseline of each row in a form with a complete `repr`."""
    return None if job.baseline_rows is None else job.baseline_rows.tolist()
