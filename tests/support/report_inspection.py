"""Functions that extract the contents of the tables of `show` and the figures of `plot`."""

import json
from xml.etree import ElementTree

import riskmc
from support.sample_tables import get_sample_table


def run_show_as_json(cli, *arguments):
    """Run `riskmc show`, and return its records."""
    return json.loads(cli("show", *arguments, "-f", "json").stdout)


def get_latex_lines(report):
    """Return the lines of a report's LaTeX, without comments."""
    return [line for line in report.to_latex().splitlines() if not line.startswith("%")]


def parse_html_rows(html):
    """Return the text of each cell of an HTML table, by row."""
    return [["".join(cell.itertext()) for cell in row] for row in ElementTree.fromstring(html).iter("tr")]


def plot_sample_table(name, x=None, value="risk", **options):
    """Plot the sample table `name`."""
    return riskmc.plot(get_sample_table(name), x=x, value=value, **options)


def get_vertices(axes, collection_type):
    """Return the (n, 2) vertices of each path in the collections of exactly `collection_type`."""
    collections = [collection for collection in axes.collections if type(collection) is collection_type]
    return [path.vertices for collection in collections for path in collection.get_paths()]


def get_unwrapped_title(axes):
    """Return the title of `axes` on one line."""
    return axes.get_title().replace("\n", " ")


def get_legend_labels(figure):
    """Return the labels of the figure's legend."""
    return [text.get_text() for text in figure.legends[0].texts]
