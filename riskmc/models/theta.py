"""The specification of θ for one combination of a study's parameter values."""

from dataclasses import dataclass, field

from riskmc.models.data_function import DataFunction
from riskmc.models.distributions import ThetaDistribution
from riskmc.models.layout import VECTOR_LAYOUT, Layout
from riskmc.models.vector import Vector
from riskmc.parameters import ParameterLabels


@dataclass(frozen=True, eq=False)
class ThetaSpec(ThetaDistribution):
    """A source of θ: fixed values, a prior, one draw from a prior, or a user's data function.

    It is separate from its base class to avoid an import cycle: `DataFunction` imports `Model`, which imports
    `ThetaDistribution`.

    Attributes:
        function: The user's function that generates θ, if any.
        parameter_labels: The parameters that appear in `label`, formatted as they appear there.
    """

    function: DataFunction | None = None
    parameter_labels: ParameterLabels = field(default_factory=dict)

    @property
    def layout(self) -> Layout:
        return self.function.layout if self.function else VECTOR_LAYOUT

    @property
    def representative_values(self) -> Vector | None:
        """The fixed θ, or a data function's first few θ concatenated. None for a prior that is redrawn."""
        return self.function.sample_theta if self.function else self.values

    @property
    def data_function_scale(self) -> Vector | None:
        """The σ, exposures or trials that a data function returned with those θ, if any."""
        return self.function.sample_scale if self.function else None
