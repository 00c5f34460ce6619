"""`riskmc.draw` returns the data of one replicate of a study."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import riskmc
from support.study_functions import HALVING_RULE, draw_linked, draw_linked_batch


def test_draw_returns_the_data_that_the_estimators_received(tmp_path):
    keep_path = tmp_path / "kept.parquet"
    for data, row_count in [
        ({"name": draw_linked, "noise": ["normal", "uniform"]}, 2),
        ({"name": draw_linked_batch, "batched": True}, 1),
    ]:
        config = {"k": 4, "replicates": 700, "data": data, "estimator": HALVING_RULE, "seed": 9}
        riskmc.run(config, keep=keep_path)
        kept_rows = pq.read_table(keep_path).to_pylist()
        assert len(kept_rows) == 700 * row_count
        for kept_row in kept_rows[621::700]:
            sample = riskmc.draw(config, 622, label=kept_row["theta"])
            assert kept_row["replicate"] == 622
            assert kept_row["loss_value"] == pytest.approx(np.sum((sample["x"] / 2 - sample["theta"]) ** 2))
    assert sample["auxiliary"].tolist() == sample["theta"][:2].tolist()


def test_draw_uses_common_random_numbers_across_parameter_values():
    config = {
        "k": [3, 4],
        "data": {"name": draw_linked, "noise": ["normal", "uniform"]},
        "estimator": HALVING_RULE,
    }
    normal_theta = riskmc.draw(config, 5, k=3, noise="normal")["theta"].tolist()
    uniform_theta = riskmc.draw(config, 5, k=3, noise="uniform")["theta"].tolist()
    next_replicate_theta = riskmc.draw(config, 6, k=3, noise="normal")["theta"].tolist()
    assert normal_theta == uniform_theta
    assert normal_theta != next_replicate_theta
    with pytest.raises(riskmc.RiskmcError, match="2 grid points match"):
        riskmc.draw(config, 5, k=3)


def test_draw_matches_df_against_the_prior_if_the_model_has_no_df():
    config = {"k": 3, "theta": {"shape": "student_t", "df": [3, 5]}, "estimator": "ordinary"}
    sample = riskmc.draw(config, df=5)
    expected = riskmc.draw(config | {"theta": {"shape": "student_t", "df": 5}})
    assert sample["x"].tolist() == expected["x"].tolist()
    assert sample["sigma"].tolist() == [1, 1, 1]
