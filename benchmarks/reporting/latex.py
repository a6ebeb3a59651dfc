"""Tables for LaTeX. They use booktabs if it is loaded, and under pdflatex they need no package."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence

from benchmarks.tables import Cell, Table, to_cell
from datasets_build.utils.markdown import replace_control_characters

MAX_ROWS = 40  # of a `tabular` that fits a page without scaling
LABEL_WIDTH = 44  # in characters

# A table is LATEX_BEGIN, the header, LATEX_MIDRULE, the rows and LATEX_END. TeX ignores the columns that are not used.
LATEX_BEGIN = r"""\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}%
\providecommand{\bottomrule}{\hline}%
{\small\setbox0\hbox{\begin{tabular}{l*{250}{r}}
\toprule
"""
LATEX_MIDRULE = "\\midrule\n"
LATEX_ROW_END = " \\\\\n"
# A table that exceeds the line or the page is scaled down, by graphicx if it is loaded and otherwise by pdfTeX itself.
LATEX_END = r"""\bottomrule
\end{tabular}}\noindent
\edef\scale{\fpeval{trunc(min(1,\linewidth/\wd0,0.9*\textheight/(\ht0+\dp0)),4)}}%
\ifdim\scale pt=1pt\box0 \else\ifdefined\scalebox\scalebox{\scale}{\box0}\else
\hbox to\linewidth{\vrule width0pt height\scale\ht0 depth\scale\dp0
\pdfsave\pdfsetmatrix{\scale\space0 0 \scale}\rlap{\smash{\box0}}\pdfrestore\hss}\fi\fi\par}\medskip
"""

_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "→": r"$\rightarrow$",
    "Δ": r"$\Delta$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "±": r"$\pm$",
    "–": "--",
}
_UNSUPPORTED_CHARACTER = re.compile(r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿ→Δ†‡§±–]")  # in pdflatex's default fonts


def escape_latex(text: str) -> str:
    """Escape `text` for LaTeX. A character that pdflatex cannot typeset is written as its code point."""
    normalized = unicodedata.normalize("NFC", replace_control_characters(text))
    printable = _UNSUPPORTED_CHARACTER.sub(lambda match: f"<U+{ord(match[0]):04X}>", normalized)
    return "".join(_ESCAPES.get(character, character) for character in printable)


def render_latex_paragraph(text: str) -> str:
    """Return `text` as a table note. A long word, such as a path, may break after every 20 characters."""
    words = [r"\allowbreak{}".join(map(escape_latex, re.findall(".{1,20}", word))) for word in text.split()]
    note = re.sub(r"(?<!\S)(\{\[\})?-(?=\d)", r"\1$-$", " ".join(words))  # the sign of a number
    return rf"{{\footnotesize\raggedright {note}\par}}\smallskip"


def format_latex_cell(cell: str | Cell) -> str:
    """Return `cell` escaped, in bold if it is the best and with its marks as superscripts."""
    cell = to_cell(cell)
    text = escape_latex(cell.text)
    if re.fullmatch(r"[-+\d.,()<\[\]± ]+", cell.text):
        text = text.replace("-", "$-$")
    marks = rf"\rlap{{\textsuperscript{{{escape_latex(cell.marks)}}}}}" if cell.marks else ""
    return (rf"\textbf{{{text}}}" if cell.is_best else text) + marks


def render_latex_table(table: Table) -> str:
    """Return `table` as one `tabular`, with long labels wrapped."""
    rows: list[Sequence[str | Cell]] = []
    for label, *values in table[1:]:
        first_line, *other_lines = textwrap.wrap(to_cell(label).text, LABEL_WIDTH, subsequent_indent="... ") or [""]
        rows.append([first_line, *values])
        rows += [[line] for line in other_lines]
    header, *lines = (" & ".join(map(format_latex_cell, row)) + LATEX_ROW_END for row in [table[0], *rows])
    return LATEX_BEGIN + header + LATEX_MIDRULE + "".join(lines) + LATEX_END
