"""Output of figures to files and to notebooks."""

import io
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from riskmc.errors import RiskmcError, logger, truncate_text
from riskmc.io.writing.output_policy import OutputKind, open_output, validate_output_path
from riskmc.reporting.figures.theme import LITERAL_TEXT_RC_PARAMS, apply_rc_params, get_fallback_rc_params

FIGURE_EXTENSIONS = (".png", ".pdf", ".svg")
# One kind for each command that draws a figure: `plot`, `galton` and `shrink`.
RISK_FIGURE = OutputKind("a figure of plot", FIGURE_EXTENSIONS)
GALTON_FIGURE = OutputKind("a figure of galton", FIGURE_EXTENSIONS)
SHRINKAGE_FIGURE = OutputKind("a figure of shrink", FIGURE_EXTENSIONS)
MIN_DPI = 30
MAX_DPI = 1200


class StandaloneFigure(Figure):
    """A figure that displays in a notebook without pyplot, and saves with riskmc's font settings."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Save with riskmc's values for the rcParams that the user has not set, even after `plot` returns."""
        with matplotlib.rc_context(get_fallback_rc_params()):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """Return a PNG at twice the figure's dpi, with its display width, for Jupyter."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=2 * self.dpi)
        return buffer.getvalue(), {"width": round(self.get_figwidth() * self.dpi)}


@contextmanager
def prepare_figure_output(
    path: Path, kind: OutputKind, dpi: int, input_paths: Collection[Path]
) -> Iterator[Callable[[Figure], None]]:
    """Validate the output before anything is drawn, and log the warnings raised inside the block.

    Args:
        path: The output file, whose extension selects the format.
        kind: The kind of output, for the overwrite policy.
        dpi: The resolution of a PNG.
        input_paths: The files that must not be overwritten.

    Yields:
        A function that saves a figure to `path`.
    """

    def save_figure(figure: Figure) -> None:
        with matplotlib.rc_context(get_fallback_rc_params()), open_output(path, kind, input_paths) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=dpi)

    if not (isinstance(dpi, Real) and MIN_DPI <= dpi <= MAX_DPI):
        raise RiskmcError(f"dpi must be a number from {MIN_DPI} to {MAX_DPI}; got {truncate_text(dpi)}.")
    validate_output_path(path, kind, input_paths)
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", UserWarning)
        try:
            yield save_figure
        except RuntimeError as error:
            if not matplotlib.rcParams["text.usetex"]:
                raise
            raise RiskmcError(f"your Matplotlib style sets text.usetex, which failed: {error}") from None
    for message in dict.fromkeys(str(warning.message) for warning in caught_warnings):
        logger.warning(message)
    logger.info(f"Wrote {path}")


@contextmanager
def create_figure_file(
    path: Path, kind: OutputKind, dpi: int, input_paths: Collection[Path]
) -> Iterator[Figure]:
    """Create an empty figure, and save it when the block ends.

    Args:
        path: The output file, whose extension selects the format.
        kind: The kind of output, for the overwrite policy.
        dpi: The resolution of a PNG.
        input_paths: The files that must not be overwritten.

    Yields:
        The figure, on which text is not parsed as mathtext or TeX.
    """
    with (
        apply_rc_params(),
        matplotlib.rc_context(LITERAL_TEXT_RC_PARAMS),
        prepare_figure_output(path, kind, dpi, input_paths) as save_figure,
    ):
        figure = StandaloneFigure(layout="constrained")
        yield figure
        save_figure(figure)
