"""The nightly report: what the ranker did to the lists, as far as that shows without targets."""

from collections.abc import Iterable, Mapping, Sequence

from cape_spark.report.page import Bar, PageSection, PageTable, percent, render

CHANGES = {
    ("all", "lists_changed"): ("Lists that differ from the backbone's", "{:.1%}"),
    ("all", "first_places_changed"): ("Lists with another first item", "{:.1%}"),
    ("all", "places_changed"): ("Places changed, per list", "{:.2f}"),
    ("all", "new_items"): ("Items that the backbone did not list, per list", "{:.2f}"),
    ("tail", "items_added"): ("Items added to the pool, per list", "{:.2f}"),
    ("tail", "added_items_listed"): ("Added items that were listed, per list", "{:.2f}"),
    ("all", "popular_lists"): ("Lists of popular items, for want of a usable history", "{:,.0f}"),
    ("all", "short_lists"): ("Short lists", "{:,.0f}"),
}
SPREAD = {
    ("all", "coverage"): ("Items in at least one list", "{:.1%}"),
    ("head", "coverage"): ("Head items in at least one list", "{:.1%}"),
    ("tail", "coverage"): ("Tail items in at least one list", "{:.1%}"),
    ("all", "gini"): ("Gini of exposure (0 is even)", "{:.3f}"),
}


def render_refresh(
    method: str, rows: Iterable[tuple[str, str, str, float]], facts: Mapping[str, object], notes: Sequence[str] = ()
) -> str:
    """The page for the `diagnostics` rows of the backbone and of the ranker named `method`."""
    value = {(name, segment, metric): number for name, segment, metric, number in rows}
    methods = [name for name in ("backbone", method) if (name, "tail", "list_share") in value]
    shares = {
        "The beam": value.get(("backbone", "tail", "beam_share")),
        "The backbone's lists": (before := value.get(("backbone", "tail", "list_share"))),
    }
    after = value[method, "tail", "list_share"]
    bars = [Bar(label, share, percent(share)) for label, share in shares.items() if share is not None]
    bars.append(Bar(f"The lists of {method}", after, percent(after), marked=True))
    spread = [[label, *(form.format(value[name, *key]) for name in methods)] for key, (label, form) in SPREAD.items()]
    changes = [
        [label, form.format(value[method, *key])] for key, (label, form) in CHANGES.items() if (method, *key) in value
    ]
    against = "" if before is None else f", against {percent(before)} of the backbone's"
    return render(
        title="cape recommendations",
        verdict=f"Tail items fill {percent(after)} of the lists{against}",
        reason=f"{value[method, 'all', 'lists']:,.0f} users got a list. These figures need no targets, so they say "
        "what changed and not whether it helped: cape evaluate measures that.",
        sections=[
            PageSection("The tail's share", bars=bars),
            PageSection("How much of the catalog is shown", table=PageTable(["", *methods], spread)),
            PageSection("What changed", table=PageTable(["", method], changes)),
        ],
        facts=facts,
        notes=notes,
    )
