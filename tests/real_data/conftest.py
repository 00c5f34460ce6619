import pytest
from real_data_samples import AREAS


@pytest.fixture
def run_shrink(cli):
    """Return a function that writes a data frame to data.csv and runs `riskmc shrink` on that file."""

    def run(flags, frame=AREAS):
        frame.to_csv("data.csv", index=False)
        return cli("shrink", "data.csv", *flags.split())

    return run
