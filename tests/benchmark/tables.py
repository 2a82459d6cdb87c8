"""Each part of the benchmark fills one Markdown table, which appears in the docs between two markers."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .context import ROOT, BenchmarkContext, Dataset

Row = Sequence[object]
RowGenerator = Callable[[BenchmarkContext], Iterable[Row]]
Item = TypeVar("Item")

GOAL_COLUMNS = "Figure | Measured: | Goal: | Met"


@dataclass(frozen=True)
class Part:
    """`columns` holds headings separated by bars; a heading that ends in a colon is right-aligned."""

    name: str
    columns: str
    datasets: tuple[Dataset, ...]
    measure_rows: RowGenerator

    def render_table(self, rows: Iterable[Row]) -> str:
        headings = self.columns.split(" | ")
        rule = "".join("--:|" if heading.endswith(":") else "---|" for heading in headings)
        lines = [_format_row([heading.rstrip(":") for heading in headings]), f"|{rule}"]
        return "\n".join(lines + [_format_row([*row, *[""] * (len(headings) - len(row))]) for row in rows]) + "\n"

    def write_into_docs(self, text: str) -> None:
        begin = f"<!-- benchmark: {self.name} -->\n"
        end = "<!-- end -->"
        pages = [page for page in (ROOT / "docs").glob("*.md") if begin in page.read_text()]
        if len(pages) != 1:
            raise RuntimeError(f"{len(pages)} pages under docs/ have {begin.strip()}")
        before, rest = pages[0].read_text().split(begin)
        pages[0].write_text(f"{before}{begin}\n{text}\n{rest[rest.index(end) :]}")


def _format_row(cells: Row) -> str:
    texts = (f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells)
    return "|" + "".join(f" {text} |" if text else " |" for text in texts)


def define_part(name: str, columns: str, *datasets: Dataset) -> Callable[[RowGenerator], Part]:
    return lambda measure_rows: Part(name, columns, datasets, measure_rows)


def generate_rows(context: BenchmarkContext, items: Iterable[Item], create_row: Callable[[Item], Row]) -> Iterator[Row]:
    """Yields one row per item. A failure is recorded and does not stop the remaining items."""
    for item in items:
        try:
            yield create_row(item)
        except Exception:  # noqa: BLE001
            traceback.print_exc()
            context.failures.append(str(item))
            yield [item, "failed"]


def format_seconds(amount: float) -> str:
    return f"{amount:.{3 if amount < 0.1 else 2 if amount < 10 else 1}f} s"


def format_memory(amount: float) -> str:
    return f"{amount / 2**20:,.0f} MiB" if amount < 2**30 else f"{amount / 2**30:.2f} GiB"


def format_bytes(amount: float) -> str:
    unit, scale = next((pair for pair in (("GB", 1e9), ("MB", 1e6)) if amount >= pair[1]), ("kB", 1e3))
    return f"{amount / scale:,.1f} {unit}"


def format_millions(count: float) -> str:
    return f"{count / 1e6:,.1f} M"


def format_ratio(amount: float) -> str:
    return f"{amount:.2f}"


def create_minimum_goal_row(
    label: str, measured: float, goal: float, format_value: Callable[[float], str] = format_ratio
) -> Row:
    return [label, format_value(measured), f"≥ {format_value(goal)}", format_yes_no(measured >= goal)]


def create_maximum_goal_row(
    label: str, measured: float, goal: float, format_value: Callable[[float], str] = format_ratio
) -> Row:
    return [label, format_value(measured), f"≤ {format_value(goal)}", format_yes_no(measured <= goal)]


def format_yes_no(is_met: bool) -> str:
    return "yes" if is_met else "**no**"
