"""What every page shares: one file, with no network use, in which users' text is escaped."""

import base64
import hashlib
from importlib import resources
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from stressmark.core.plurals import agreeing, counted
from stressmark.reporting import figures, wording
from stressmark.reporting.identities import short


def template_text(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text("utf-8")


def render_page(template: str, **values: Any) -> str:
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"agreeing": agreeing, "counted": counted, "short": short, "sentence": _sentence}
    script = template_text("tables.js")
    # The page's policy lets this one script run, and no other.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    shared = {"script": script, "script_hash": script_hash, "words": wording, "figures": figures}
    return pages.get_template(template).render(**shared, **values)


def _sentence(label: str) -> str:
    return label if label.startswith(("mCE", "mAP")) else label[:1].upper() + label[1:]
