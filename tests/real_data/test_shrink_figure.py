"""`riskmc shrink --plot`."""

from pathlib import Path

import pandas as pd
import pytest
from real_data_samples import AREAS


@pytest.mark.parametrize(
    ("copy_count", "expected_text"), [(1, "$a$ 3"), (3, "hits / n")], ids=["forest", "funnel"]
)
def test_figure_has_labels_and_the_interval_level(run_shrink, copy_count, expected_text):
    frame = pd.concat([AREAS.assign(region=[f"$a$ {index}" for index in range(24)])] * copy_count)
    run_shrink("--value hits --trials n --interval 0.8 --plot figure.svg", frame)
    svg = Path("figure.svg").read_text()
    assert expected_text in svg
    assert "Shrunk, with 80% interval" in svg
