"""Running a report, and reading back what it wrote."""

import base64
import csv
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

from recsys.commands.report import report
from recsys.config.parse import parse_section
from recsys.config.report import Report
from recsys.reports.report import gather


def write(**keys):
    report(parse_section(Report, {"input": "runs"} | keys))


def compared(**keys):
    return gather(parse_section(Report, {"input": "runs"} | keys)).comparison


def records(path="runs/report/report.csv"):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def svg_texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


class Page(HTMLParser):
    """Its tags, the text of its cells, and the texts in each plot."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.cells, self.links, self.plots, self._in_cell = set(), [], [], [], False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self._in_cell = self._in_cell or tag == "td"
        self.cells += [""] * (tag == "td")
        for name, value in attrs:
            if name == "src" and value.startswith("data:image/svg+xml;base64,"):
                self.plots.append(svg_texts(base64.b64decode(value.partition(",")[2])))
            elif name in ("src", "href"):
                self.links.append(value)

    def handle_endtag(self, tag):
        self._in_cell = self._in_cell and tag != "td"

    def handle_data(self, data):
        if self._in_cell:
            self.cells[-1] += data


def page(folder="runs/report"):
    return Page(Path(folder, "report.html").read_text("utf-8"))
