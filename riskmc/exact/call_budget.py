"""The limit on the calls of a user's function, which may be slow, besides those of the simulation.

A *row* is one θ with one estimator. A row of n replicates may make 20 + n/2 extra calls. The limit depends on
n alone, and never on a timing, so that a table's flags are reproducible. Validation is served first, then the
test for poles at the standard locations, the probes of the tails, and the search for other poles.
"""

import math
from dataclasses import dataclass

BASE_CALL_COUNT = 20
CALLS_PER_REPLICATE = 0.5
RESERVED_CALL_COUNT = 9
"""The calls of the dry run, of the first validation probe, and of the snapshots and fingerprints."""
REPLICATES_PER_VALIDATION_PROBE = 32
CALLS_PER_VALIDATION_PROBE = 4
MAX_VALIDATION_PROBE_COUNT = 32
MIN_REPLICATES_FOR_FULL_POLE_SCREEN = 200
"""A shorter run screens each standard location of a pole at one radius instead of three."""


class BudgetExceededError(Exception):
    """A diagnostic needs more calls of a user's function than its row has left."""


def count_validation_probes(replicate_count: int) -> int:
    """Return the number of inputs on which a row's function is validated."""
    return max(1, min(MAX_VALIDATION_PROBE_COUNT, replicate_count // REPLICATES_PER_VALIDATION_PROBE))


@dataclass
class DiagnosticBudget:
    """The calls that one row's diagnostics may still make. The default has no limit."""

    remaining_count: float = math.inf

    @staticmethod
    def from_replicate_count(replicate_count: int, screening_call_count: int) -> DiagnosticBudget:
        """Return the budget that validation and the test for poles at the standard locations leave."""
        limit = BASE_CALL_COUNT + CALLS_PER_REPLICATE * replicate_count
        validation_count = CALLS_PER_VALIDATION_PROBE * (count_validation_probes(replicate_count) - 1)
        return DiagnosticBudget(limit - RESERVED_CALL_COUNT - validation_count - screening_call_count)

    def spend_calls(self, call_count: int) -> None:
        """Deduct calls that are about to be made, or raise BudgetExceededError if too few remain."""
        if call_count > self.remaining_count:
            raise BudgetExceededError
        self.remaining_count -= call_count
