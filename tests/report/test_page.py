from html.parser import HTMLParser

from cape_spark.recommending.diagnostics import diagnostics
from cape_spark.recommending.report import render_refresh
from cape_spark.report.charts import Series, line_chart
from cape_spark.report.page import Bar, PageSection, PageTable, render
from tests.recommending.test_diagnostics import RECOMMENDABLE, summary_of

MARKUP = '<b id="x">$a_{b$ & {{ 1 + 1 }}</b>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


def test_every_string_stays_text_and_nothing_is_fetched():
    chart = line_chart([Series(MARKUP, [10, 100], [0.1, 0.2], [0, 0.1], [0.2, 0.3])], "N", "HR", [10, 100], log_x=True)
    section = PageSection(MARKUP, MARKUP, [Bar(MARKUP, 0.5, MARKUP)], chart, PageTable([MARKUP], [[MARKUP]]))
    page = Page(render(MARKUP, MARKUP, MARKUP, [section], {MARKUP: MARKUP}, [MARKUP]))
    assert page.texts.count(MARKUP) == 15
    assert "svg" in page.tags
    assert not {"b", "script", "link", "img"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)


def test_the_refresh_page_opens_with_the_tails_share():
    rows = diagnostics([summary_of([0, 1, 2])], "cape", 2, RECOMMENDABLE)
    page = Page(render_refresh("cape", rows, {"Run": "night"}, ["`cape audit` is due."]))
    assert "Tail items fill 20.0% of the lists, against 0.0% of the backbone's" in page.texts
    assert {"night", "cape audit", " is due."} <= set(page.texts)
