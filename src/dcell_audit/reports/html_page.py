"""The report as one page that needs nothing else. Its templates and scripts are in page/."""

from collections.abc import Iterator
from importlib.resources import files
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dcell_audit.core.curves import BUCKETS
from dcell_audit.core.results import Results, RunResult
from dcell_audit.core.words import plural
from dcell_audit.reports import charts, consequences, glossary, proof, story, wording
from dcell_audit.reports.safe_text import printable

_PAGE_BUCKETS = 150_000  # shared among all curves: 3 MB, which a browser reads in a moment
_FEWEST_BUCKETS = 25  # still enough to show a curve's shape


def render(audit: Results) -> str:
    environment = Environment(
        loader=PackageLoader("dcell_audit.reports", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda v: printable(v) if isinstance(v, str) and not isinstance(v, Markup) else v,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    heads = sum(one.heads is not None for run in audit.runs for one in run.evidence)
    lines = heads + sum(len(run.curves) for run in audit.runs)
    buckets = min(max(_PAGE_BUCKETS // max(lines, 1), _FEWEST_BUCKETS), 2 * BUCKETS)

    def gradient_charts(run: RunResult) -> Iterator[charts.Chart]:
        tests = (one.heads for one in run.evidence if one.heads)
        return filter(None, (charts.gradient_chart(test, buckets) for test in tests))

    environment.globals.update(
        glossary=glossary,
        consequences=consequences,
        proof=proof,
        wording=wording,
        plural=plural,
        Action=story.Action,
        anchor=anchor,
        charts=lambda run: charts.charts(run, buckets),
        gradient_charts=gradient_charts,
        asset=lambda name: Markup((files(__package__) / "page" / name).read_text("utf-8")),
    )
    page = environment.get_template("report.html.jinja").render(
        audit=audit, sections=story.sections(audit), plotly=_plotly() if lines else None
    )
    return page + "\n"


def anchor(run_id: str) -> str:
    """It depends on the id alone, so a link survives the next audit."""
    return "run-" + quote(run_id, errors="backslashreplace")


def _plotly() -> Markup:
    from plotly.offline import get_plotlyjs

    return Markup(get_plotlyjs().replace("</script", "<\\/script"))
