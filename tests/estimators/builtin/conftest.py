import numpy as np
import pytest

from riskmc.real_data import fit


@pytest.fixture
def rng():
    return np.random.default_rng(1990)


@pytest.fixture(autouse=True)
def compile_small_inputs(monkeypatch):
    """Test the compiled code, which `riskmc.shrink` would not use for inputs of these sizes."""
    monkeypatch.setattr(fit, "FUNCTION_CALL_SECONDS", 0)
