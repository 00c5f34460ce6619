"""A study on disk and background processes, for the tests of checkpoints and clusters."""

import subprocess
from contextlib import contextmanager

STUDY_TEMPLATE = """\
model = "normal"
k = [5, 40]
{settings}
[theta]
shape = "spike"
norm = [0, 3]
[[estimator]]
name = "james_stein"
[[estimator]]
name = "hard_threshold"
[[estimator]]
name = "plugin.py:shrink"
"""
PLUGIN_SOURCE = "import helper\n\ndef shrink(x):\n    return x * helper.FACTOR\n"
LOOPBACK_CLUSTER_OPTIONS = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


def write_study(directory, settings="replicates = 3e6"):
    """Write study.toml, plugin.py and helper.py, which the plug-in imports. Return the config's path."""
    config_path = directory / "study.toml"
    config_path.write_text(STUDY_TEMPLATE.format(settings=settings))
    (directory / "plugin.py").write_text(PLUGIN_SOURCE)
    (directory / "helper.py").write_text("FACTOR = 0.5\n")
    return config_path


@contextmanager
def start_process(*command, **options):
    """Yield a background process, and kill it when the block ends."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()
