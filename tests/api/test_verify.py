from dataclasses import replace

import pytest

from riskmc.estimators.registry import get_builtin_estimators


def test_verify_confirms_every_claim(cli):
    result = cli("verify")
    assert result.exit_code == 0
    assert "39 of 39 claims hold" in result.stdout


@pytest.mark.parametrize(
    ("name", "incorrect_phi", "failing_claim"),
    [
        ("james_stein", lambda s2, c: 0.98 * c, "James-Stein, c = 2(k-2), ties"),
        ("clevenson_zidek", lambda total, c: c * total / (total + c + 0.1), "(4.2)"),
    ],
)
def test_verify_fails_for_an_incorrect_estimator(cli, monkeypatch, name, incorrect_phi, failing_claim):
    registry = get_builtin_estimators()
    monkeypatch.setitem(registry, name, replace(registry[name], function=incorrect_phi))
    result = cli("verify")
    assert result.exit_code == 1
    assert any(
        line.startswith(failing_claim) and line.endswith("FAIL") for line in result.stdout.splitlines()
    )
