"""The pages' templates. Whatever is put in them is escaped, unless it is one of our figures."""

import math

import jinja2


def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.filters["count"] = "{:,.0f}".format
    made.tests["known"] = math.isfinite
    return made


def render(name: str, **values: object) -> str:
    return environment().get_template(name).render(**values)


def advice(title: str, notes: list[str], verdicts: list[str], part: str, *arguments: object) -> str:
    """A page for one `part` of a study's report, which is a macro of `parts.html`."""
    values = {"notes": notes, "verdicts": verdicts, "part": part, "arguments": arguments}
    return render("advice.html", title=title, **values)
