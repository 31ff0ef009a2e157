"""Rendering a user's .cu.j2 so that the compiler's messages name its own lines."""

import os
import re
import traceback
from collections.abc import Callable
from pathlib import Path

import jinja2
from jinja2 import nodes

from pipeline.codegen import cpp
from pipeline.errors import PipelineError
from pipeline.model.dtypes import DTYPES
from pipeline.model.library import KERNELS
from pipeline.model.op import Candidate, Op
from pipeline.nvcc import lexer
from pipeline.system import files

# Text inside these becomes a value that the template may inspect, so it gets no marks.
_CAPTURING = (nodes.Macro, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock)
# A mark is a line number of the template between two NULs.
_MARK = re.compile("\0(\\d+)\0")
_ENDS_BRANCH = re.compile(r"\s*#\s*(el|endif)")


class UserTemplate(jinja2.BaseLoader):
    """Includes are looked for beside the template, then in kernels/."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.read: set[str] = set()  # the paths of the template and of what it includes
        self.missed: set[str] = set()  # paths where a new file would be found first
        environment = jinja2.Environment(loader=self, undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
        text, path, _ = self.get_source(environment, op.source.name)
        try:
            tree = environment.parse(text, filename=path)
            _mark_lines(tree)
            code = environment.compile(tree, filename=path)
        except jinja2.TemplateSyntaxError as error:
            raise self._explain(error) from None
        self._template = environment.template_class.from_code(environment, code, environment.globals)

    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        for folder in (self.op.source.parent, KERNELS):
            path = os.path.normpath(folder / template)
            if os.path.isfile(path):
                self.read.add(path)
                return files.read_source(path), path, lambda: True
            self.missed.add(path)
        raise jinja2.TemplateNotFound(template, f"there is no template '{template}'")

    def render(self, candidate: Candidate) -> str:
        variables = candidate.variant | candidate.params
        if "dtype" in self.op.dtype_axes:
            variables["scalar_t"] = DTYPES[str(variables["dtype"])].cpp
        try:
            return _place_directives(self._template.render(variables), self.op.source)
        except Exception as error:
            raise self._explain(error, f" (for {candidate})") from None

    def _explain(self, error: Exception, context: str = "") -> PipelineError:
        if isinstance(error, jinja2.TemplateSyntaxError):
            return PipelineError(f"{error.filename}:{error.lineno}: {error.message}")
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in self.read]
        if not frames:
            return PipelineError(f"{self.op.source}: {error}{context}")
        innermost = frames[-1]
        return PipelineError(f"{innermost.filename}:{innermost.lineno}: {error}{context}")


def _mark_lines(node: nodes.Node) -> None:
    """Puts the line's number before the text of each line."""
    if isinstance(node, nodes.TemplateData):
        lines = node.data.split("\n")
        node.data = "\n".join(f"\0{number}\0{line}" for number, line in enumerate(lines, start=node.lineno))
    elif not isinstance(node, _CAPTURING):
        for child in node.iter_child_nodes():
            _mark_lines(child)


def _place_directives(marked: str, source: Path) -> str:
    """Turns the marks into a #line wherever counting lines would go wrong."""
    plain = _MARK.sub("", marked)
    # A directive would be lost in a comment, and would become part of a raw string. In this copy of the text, a line
    # that ends inside one looks like any other continued line.
    continued = lexer.replace_comments_and_literals(plain, lambda token: token.replace("\n", "\\\n"))
    lines = zip(marked.split("\n"), plain.split("\n"), continued.split("\n"), strict=True)
    output: list[str] = []
    counted = 0  # the number that the compiler will give the next line, or 0 before the first directive
    previous = ""
    for marked_line, plain_line, continued_line in lines:
        wanted = _line_number(marked_line) or counted or 1
        # After a skipped branch of an #if, the directives inside it have not been seen.
        may_be_miscounted = wanted != counted or _ENDS_BRANCH.match(previous)
        if may_be_miscounted and not previous.endswith("\\"):
            output.append(f"#line {wanted} {cpp.literal(str(source))}")
            counted = wanted
        output.append(plain_line)
        counted += 1
        previous = continued_line
    return "\n".join(output)


def _line_number(marked_line: str) -> int | None:
    """The template's line that a rendered line comes from, or None if it is all the value of an expression."""
    _, *parts = _MARK.split(marked_line)
    numbers = parts[0::2]
    texts = parts[1::2]
    # A line may start with the tail of another, left by a block tag: go by where its code begins.
    for number, text in zip(numbers, texts, strict=True):
        if text.strip():
            return int(number)
    return int(numbers[0]) if numbers else None
