"""One offline HTML page: a verdict, then sections. Every string is escaped, so ids and paths stay text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup


@dataclass(frozen=True)
class PageTable:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    """A cell's text after a line break is set small, under the rest."""
    marked: Sequence[int] = ()
    """The rows to highlight, by number."""


@dataclass(frozen=True)
class Bar:
    label: str
    share: float
    """The length, from 0 to 1."""
    text: str
    marked: bool = False


@dataclass(frozen=True)
class PageSection:
    title: str
    text: str = ""
    bars: Sequence[Bar] = ()
    chart: Markup | None = None
    """From `charts.line_chart`."""
    table: PageTable | None = None


def render(
    title: str,
    verdict: str,
    reason: str,
    sections: Sequence[PageSection],
    facts: Mapping[str, object],
    notes: Sequence[str] = (),
) -> str:
    """`verdict` is the headline and `reason` its paragraph; `notes` are warnings; `facts` about the run come last."""
    templates = Environment(
        loader=PackageLoader("cape_spark.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html")
    return page.render(title=title, verdict=verdict, reason=reason, sections=sections, facts=facts, notes=notes)


def percent(share: float, digits: int = 1) -> str:
    return f"{share:.{digits}%}"
