"""The code blocks of a page of the manual, as examples that can be run.

The info string of a fenced block says what is done with it:

    sh                   Each line is a command, which must succeed.
    python               It is executed. The blocks of one page share their variables.
    toml title="a.toml"  It is written to that file, as is a block of any language that has a title.
    toml                 It is a fragment of a config, which must parse.
    text                 It is output of an earlier block. "..." at the end of a line marks an omission.
    text kind="formula"  It is not checked, as is any other text that has a `kind`.

`requires="..."` names what a block needs besides riskmc. `exit="1"` is the expected status of its commands.
"""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

BLOCK_PATTERN = re.compile(r"^ *```(.*?)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class CodeBlock(NamedTuple):
    language: str
    attributes: dict[str, str]
    code: str
    location: str

    @property
    def commands(self):
        """The lines of a shell block, with continuations joined, and without blank lines and comments."""
        lines = self.code.replace("\\\n", " ").splitlines()
        return [line for line in lines if shlex.split(line, comments=True)]


def read_code_blocks(path: Path):
    """Return the fenced blocks of a Markdown file, in order."""
    text = path.read_text(encoding="utf-8")
    blocks = []
    for match in BLOCK_PATTERN.finditer(text):
        language, *attributes = shlex.split(match[1]) or [""]
        line_number = text.count("\n", 0, match.start()) + 1
        attribute_values = dict(attribute.split("=", 1) for attribute in attributes)
        blocks.append(CodeBlock(language, attribute_values, match[2], f"{path.name}:{line_number}"))
    return blocks
