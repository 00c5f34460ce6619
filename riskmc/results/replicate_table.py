"""Writes the replicate table, or `keep` file, which the config key `keep` requests.

It has a row for each replicate of each simulated row of the result table, with the loss and the kept metrics.
"""

import itertools
import math
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from riskmc.arrays import FloatArray
from riskmc.config.study import Problem, Study
from riskmc.errors import logger
from riskmc.io.writing.output_policy import OutputKind, open_output
from riskmc.results.arrow import build_list_array, build_numeric_array
from riskmc.results.schema import REPLICATE_COLUMNS
from riskmc.results.storage import get_provenance
from riskmc.simulation.statistics.result import ProblemResult

MAX_BATCH_ROW_COUNT = 2**18


def get_replicate_table_kind(study: Study, table_path: Path | None) -> OutputKind:
    """Return the purpose recorded for a `keep` file. An existing file with another purpose is backed up.

    The purpose names the result table at `table_path` or, if that is None, the config, the replicate
    count and the seed.
    """
    if table_path:
        return OutputKind(f"the keep file of {table_path.resolve()}")
    config = Path(study.config_path).resolve() if study.config_path else "a config"
    return OutputKind(
        f"the keep file of {config} with {study.replicate_count:,} replicates and seed {study.seed}"
    )


def _find_kept_metrics(results: Sequence[ProblemResult]) -> dict[str, bool]:
    """Return the metrics that all of `results` keep, each with whether it is a vector in any."""
    metrics = [metric for result in results for metric in result.problem.metrics]
    omitted_names = {metric.name for metric in metrics if not metric.kept_size}
    vector_names = {metric.name for metric in metrics if metric.shape}
    return {
        metric.name: metric.name in vector_names for metric in metrics if metric.name not in omitted_names
    }


def _split_metric_values(problem: Problem, kept_values: FloatArray) -> dict[str, FloatArray]:
    """Return each metric's part of a row's kept values, of shape (`Metric.kept_size`, replicates)."""
    offsets = itertools.accumulate((metric.kept_size for metric in problem.metrics), initial=1)
    return {
        metric.name: kept_values[start:stop]
        for metric, (start, stop) in zip(problem.metrics, itertools.pairwise(offsets), strict=True)
    }


def _generate_batches(table: pa.Table, results: Sequence[ProblemResult]) -> Iterator[pa.Table]:
    """Yield the replicate table in batches. `table` has the rows of `results`, in order."""
    # The columns before `replicates` describe the model, θ and the estimator.
    identifying_names = table.column_names[: table.column_names.index("replicates")]
    identifying_columns = table.select(identifying_names).replace_schema_metadata()
    is_vector_by_metric = _find_kept_metrics(results)
    row_offset = 0
    for result in results:
        for row_index, row_values in sorted(result.kept_values.items()):
            for start in range(0, row_values.shape[1], MAX_BATCH_ROW_COUNT):
                kept_values = row_values[:, start : start + MAX_BATCH_ROW_COUNT]
                losses = kept_values[0]
                columns = [
                    build_numeric_array(start + 1 + np.arange(losses.size)),
                    build_numeric_array(losses),
                ]
                values_by_metric = _split_metric_values(result.problem, kept_values)
                for name, is_vector in is_vector_by_metric.items():
                    values = values_by_metric[name]
                    columns.append(
                        build_list_array([values.T]) if is_vector else build_numeric_array(values[0])
                    )
                batch = identifying_columns.take(
                    build_numeric_array(np.full(losses.size, row_offset + row_index))
                )
                for name, column in zip((*REPLICATE_COLUMNS, *is_vector_by_metric), columns, strict=True):
                    batch = batch.append_column(name, column)
                yield batch
        row_offset += math.prod(result.problem.shape)


def write_replicate_table(
    table: pa.Table,
    results: Sequence[ProblemResult],
    path: Path,
    kind: OutputKind,
    input_paths: Collection[Path],
) -> None:
    """Write the replicate table, with the overwrite protection and backups of `open_output`.

    Args:
        table: The result table that was built from `results`.
        results: The simulation results, whose `kept_values` hold the loss and the metrics of each replicate.
        path: The Parquet file to write.
        kind: The output kind, from `get_replicate_table_kind`.
        input_paths: The inputs of the study, which must not be overwritten.
    """
    batches = _generate_batches(table, results)
    first_batch = next(batches, None)
    if first_batch is None:
        logger.warning(f"No row was simulated, so {path} is not written.")
        return
    with (
        open_output(path, kind, input_paths, compute_seconds=get_provenance(table)["seconds"]) as file,
        pq.ParquetWriter(file, first_batch.schema, compression="zstd") as writer,
    ):
        for batch in itertools.chain([first_batch], batches):
            writer.write_table(batch)
    logger.info(f"Wrote {os.path.normpath(path)}")
