"""Escaping of user-supplied text, so that LaTeX, Markdown and HTML display it literally."""

import html
import re
import unicodedata
from itertools import groupby

from riskmc.reporting.terminal import escape_unprintable


def _look_up_greek_letter(command: str) -> str:
    """Return the Greek letter of a LaTeX command name, such as "θ" for "theta"."""
    case = "CAPITAL" if command.istitle() else "SMALL"
    unicode_name = command.upper().replace("LAMBDA", "LAMDA")  # Unicode's spelling.
    return unicodedata.lookup(f"GREEK {case} LETTER {unicode_name}")


_GREEK_COMMAND_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "
    "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
GREEK_LETTER_NAMES = {_look_up_greek_letter(name): name for name in _GREEK_COMMAND_NAMES.split()}
"""The name of each Greek letter, which is also its LaTeX command."""
MATH_COMMANDS = GREEK_LETTER_NAMES | {
    "≤": "le",
    "≥": "ge",
    "≠": "ne",
    "≈": "approx",
    "∞": "infty",
    "√": "surd",
    "′": "prime",
    "‖": "Vert",
    "×": "times",
    "↑": "uparrow",
    "↓": "downarrow",
    "ℓ": "ell",
    "∑": "sum",
    "∈": "in",
    "∝": "propto",
    "∼": "sim",
    "⋅": "cdot",
    "∂": "partial",
    "∇": "nabla",
    "Υ": "Upsilon",
    "ϑ": "vartheta",
    "ϕ": "phi",
    "ϵ": "epsilon",
    "ϱ": "varrho",
    "ς": "varsigma",
}
"""The math-mode LaTeX command of each symbol."""
ACCENT_COMMANDS = {
    "\u0302": "hat",
    "\u0303": "tilde",
    "\u0304": "bar",
    "\u0305": "bar",
    "\u0306": "breve",
    "\u0307": "dot",
    "\u0308": "ddot",
    "\u030c": "check",
    "\u20d7": "vec",
}
"""The math-mode LaTeX command of each combining accent."""
SCRIPT_COMMANDS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}
"""The LaTeX command for superscript and subscript characters, by their Unicode decomposition tag."""
PDFLATEX_CHARACTER = re.compile("(?![«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])[\n -~¡-žȘșȚț‐-―‘’“”†‡•…‰€℃№™←→]")
"""A character that pdfLaTeX typesets with no additional package."""
CHARACTER_WITH_ACCENTS = re.compile(".[\u0300-\u036f\u20d0-\u20ff]*")
LATEX_TRANSLATION = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    # The braces stop a preceding \\ from parsing [ or * as its argument.
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {symbol: rf"\ensuremath{{\{command}}}" for symbol, command in MATH_COMMANDS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        '"': r"\texttt{\char34}",
        "−": r"\ensuremath{-}",
    }
)


def _escape_accented_character(match: re.Match[str]) -> str:
    """Escape one character with its accents, in math mode if text mode lacks the combination, as for θ̂."""
    character = match[0]
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_letter = base in GREEK_LETTER_NAMES or base == "ℓ" or (base.isascii() and base.isalpha())
    has_math_accents = bool(accents) and set(accents) <= ACCENT_COMMANDS.keys()
    if PDFLATEX_CHARACTER.fullmatch(character) or not (is_letter and has_math_accents):
        return character.translate(LATEX_TRANSLATION)
    formula = base if base.isascii() else rf"\{MATH_COMMANDS[base]}"
    for accent in accents:
        formula = rf"\{ACCENT_COMMANDS[accent]}{{{formula}}}"
    return rf"\ensuremath{{{formula}}}"


def _get_script_command(character: str) -> str | None:
    """Return the LaTeX command for a superscript or subscript, such as ² or ₁, and otherwise None."""
    decomposition_tag = unicodedata.decomposition(character).partition(" ")[0]
    return SCRIPT_COMMANDS.get(decomposition_tag)


def escape_latex(text: str) -> str:
    """Escape `text` for LaTeX's text mode, converting Unicode mathematics to commands."""
    parts = []
    normalized = escape_unprintable(unicodedata.normalize("NFC", text))
    for script_command, group in groupby(normalized, _get_script_command):
        # NFKC replaces superscripts and subscripts by their base characters.
        segment = unicodedata.normalize("NFKC" if script_command else "NFC", "".join(group))
        escaped = CHARACTER_WITH_ACCENTS.sub(_escape_accented_character, segment)
        parts.append(rf"\{script_command}{{{escaped}}}" if script_command else escaped)
    return re.sub(r"-(?=-)", "-{}", "".join(parts))  # Consecutive hyphens would form a dash ligature.


def find_unsupported_characters(latex_source: str) -> list[str]:
    """Return the distinct characters, outside comment lines, that pdfLaTeX may be unable to typeset."""
    uncommented = re.sub(r"(?m)^%.*", "", latex_source)
    return [character for character in dict.fromkeys(uncommented) if not PDFLATEX_CHARACTER.match(character)]


def escape_markdown(text: str) -> str:
    """Escape inline Markdown. An underscore inside a word, as in james_stein, is not markup and is kept."""
    return re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", escape_unprintable(text))


def escape_markdown_block_start(paragraph: str) -> str:
    """Stop a `paragraph`, already escaped inline, from parsing as a heading, a list or a code block."""
    return re.sub(r"^(\d+(?=[.)])|(?=[-+#]))", r"\1\\", paragraph.lstrip())


def escape_html(text: str) -> str:
    """Escape `text` for HTML. Each $ gets its own element, so that notebooks do not parse it as math."""
    return html.escape(escape_unprintable(text)).replace("$", "<span>$</span>")
