"""The triage report: one page that needs nothing else."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dcell_audit.core.curves import BUCKETS
from dcell_audit.core.results import Results
from dcell_audit.core.status import Status
from dcell_audit.reports import charts, wording
from dcell_audit.reports.safe_text import printable

_PAGE_BUCKETS = 150_000  # shared among all curves, which keeps a large archive's page light
_FEWEST_BUCKETS = 20
_OPEN_RUNS = 5


def render(audit: Results) -> str:
    environment = Environment(
        loader=PackageLoader("dcell_audit.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda v: printable(v) if isinstance(v, str) and not isinstance(v, Markup) else v,
    )
    curves = sum(len(run.curves) for run in audit.runs)
    buckets = min(max(_PAGE_BUCKETS // max(curves, 1), _FEWEST_BUCKETS), 2 * BUCKETS)
    page = environment.get_template("report.html.jinja").render(
        audit=audit,
        wording=wording,
        frame=charts,
        charts=lambda run: charts.charts(run, buckets),
        open_runs=_OPEN_RUNS,
        statuses=[status for status in Status if any(run.status == status for run in audit.runs)],
    )
    return page + "\n"
