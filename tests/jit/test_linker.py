"""Bindings, and the digests that name linked functions."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from riskmc.jit import linker
from riskmc.jit.bindings import BindingError, declare_binding
from riskmc.jit.linker import LinkedValue, Linker, compile_function, define_function
from riskmc.jit.options import DEFAULT_OPTIONS, NO_FMA_OPTIONS

SCALE = declare_binding("SCALE")
IS_NEGATED = declare_binding("IS_NEGATED")


def apply_scale(x):
    return SCALE * x


def apply_sign(x):
    return -x if IS_NEGATED else x


def test_binding_reaches_a_callee_in_another_module():
    outer = define_function("def outer(x): return apply_scale(x) + 1", apply_scale=apply_scale)
    assert [compile_function(outer, SCALE=scale)(2.0) for scale in (3.0, 5.0)] == [7, 11]


def test_binding_raises_if_misspelt():
    with pytest.raises(BindingError, match="binding IS_NEGATD is not declared"):
        compile_function(apply_sign, IS_NEGATD=True)


def test_binding_raises_if_omitted():
    with pytest.raises(BindingError, match="binding IS_NEGATED has no value"):
        compile_function(apply_sign)


def test_binding_raises_in_interpreted_code():
    with pytest.raises(BindingError, match="only in compiled code"):
        apply_sign(1.0)


def link_example(
    source="def f(x): return g(x) * TABLE[0] + N",
    options=DEFAULT_OPTIONS,
    callee_source="def g(x, h=1): return x + h",
    **overrides,
) -> LinkedValue:
    namespace = {"g": define_function(callee_source), "TABLE": np.array([1.0, 2]), "N": 1} | overrides
    return Linker(options).link(define_function(source, **namespace))


def test_digest_ignores_line_numbers_comments_and_unread_globals():
    expected = link_example().digest
    assert link_example().digest == expected
    assert link_example("\n\ndef f(x): return g(x) * TABLE[0] + N  # Note").digest == expected
    assert link_example(UNREAD=5).digest == expected
    assert not link_example().is_opaque


def test_digest_changes_with_each_kind_of_edit():
    edits = [
        {},
        {"source": "def f(x): return g(x) * TABLE[1] + N"},
        {"source": "def f(x): return g(x) * TABLE[0] - N"},
        {"callee_source": "def g(x, h=1): return x * h"},
        {"callee_source": "def g(x, h=2): return x + h"},
        {"callee_source": "def g(x, *, h=2): return x + h"},
        {"TABLE": np.array([1.0, 3])},
        {"TABLE": np.array([1, 2])},
        {"TABLE": (1.0, 2.0)},
        {"N": 2},
        {"N": 1.0},
        {"N": True},
        {"options": NO_FMA_OPTIONS},
    ]
    assert len({link_example(**edit).digest for edit in edits}) == len(edits)


def test_digest_covers_closure_variables():
    def make_multiplier(factor):
        return lambda x: factor * x

    assert Linker().link(make_multiplier(2)).digest != Linker().link(make_multiplier(3)).digest


def test_digest_covers_every_source_file_of_the_jit_package(tmp_path, monkeypatch):
    directory = shutil.copytree(
        Path(linker.__file__).parent, tmp_path / "jit", ignore=shutil.ignore_patterns("__pycache__")
    )
    numpy_version, source_hash = linker.TOOLCHAIN_VERSION
    assert linker._hash_source_tree(directory) == source_hash
    paths = list(directory.rglob("*.py"))
    assert directory / "numba_internals" / "pipeline.py" in paths
    digests = {link_example().digest}
    for path in paths:
        path.write_bytes(path.read_bytes() + b"# Edited.\n")
        monkeypatch.setattr(linker, "TOOLCHAIN_VERSION", (numpy_version, linker._hash_source_tree(directory)))
        digests.add(link_example().digest)
    assert len(digests) == len(paths) + 1


def test_linked_value_is_opaque_if_it_reaches_an_instance_or_an_import():
    assert link_example(N=np.random.default_rng()).is_opaque
    assert link_example(callee_source="def g(x):\n import math\n return math.e").is_opaque
