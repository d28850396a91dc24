"""What the HTML pages share. A page needs no other file, no network and no script."""

import base64

import jinja2

from recsys.reports.text import visible


def template(name: str) -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("recsys.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: visible(value) if type(value) is str else value,  # a macro's markup is a subclass
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    ).get_template(name)


def as_image(svg: str | None) -> str | None:
    """As images, the plots' ids and styles cannot clash with each other's."""
    return svg and base64.b64encode(svg.encode()).decode()
