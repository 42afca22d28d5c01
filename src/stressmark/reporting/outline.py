"""One of our own pages as a tree, so that every format shows what the page does. Text is only ever a leaf."""

import itertools
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from stressmark.core.plurals import counted

EMPTY = {"br", "img", "meta", "link"}
INLINE = {"a", "b", "strong", "code", "span", "del", "ins"}
# On paper, a table of a thousand classes would bury the rest.
MOST_ROWS = 80


@dataclass
class Node:
    """An `svg` has its markup as the attribute `source`."""

    tag: str
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["Node | str"] = field(default_factory=list)

    @property
    def classes(self) -> list[str]:
        return self.attributes.get("class", "").split()

    @property
    def text(self) -> str:
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    def all(self, *tags: str) -> list["Node"]:
        """Return the outermost descendants with one of these tags."""
        nodes = (child for child in self.children if isinstance(child, Node))
        return [found for node in nodes for found in ([node] if node.tag in tags else node.all(*tags))]


def outline(page: str) -> Node:
    # Users' text is escaped in a page, so only a drawing of ours can match.
    parts = re.split(r"(<svg .*?</svg>)", page[page.index("<main>") : page.rindex("</main>")], flags=re.DOTALL)
    builder = _Builder()
    for at, part in enumerate(parts):
        if at % 2:
            builder.open[-1].children.append(Node("svg", {"source": part}))
        else:
            builder.feed(part)
    return _tidied(builder.open[0].all("main")[0])


def is_inline(child: Node | str) -> bool:
    return isinstance(child, str) or child.tag in INLINE


class _Builder(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.open = [Node("page")]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.open[-1].children.append(node := Node(tag, {key: value or "" for key, value in attrs}))
        if tag not in EMPTY:
            self.open.append(node)

    def handle_endtag(self, tag: str) -> None:
        self.open.pop()

    def handle_data(self, data: str) -> None:
        self.open[-1].children.append(data)


def _tidied(node: Node) -> Node:
    """Drop what is only for a screen, and the white space that a browser would not show."""
    if node.tag == "pre":
        return node
    shown = (
        child
        for child in node.children
        if isinstance(child, str) or (child.tag not in ("nav", "audio") and not {"bar", "fold"} & {*child.classes})
    )
    kept: list[Node | str] = []
    for is_text, some in itertools.groupby(shown, lambda child: isinstance(child, str)):
        if is_text:
            kept.append(re.sub(r"[ \t\n]+", " ", "".join(map(str, some))))
        else:
            kept += (_tidied(child) for child in some if isinstance(child, Node))
    for at, child in enumerate(kept):
        if isinstance(child, str) and node.tag not in INLINE:
            starts, ends = at == 0 or not is_inline(kept[at - 1]), at + 1 == len(kept) or not is_inline(kept[at + 1])
            kept[at] = child.removeprefix(" " * starts).removesuffix(" " * ends)
    node.children = [child for child in kept if child != ""]
    if node.tag == "tbody" and len(rows := node.all("tr")) > MOST_ROWS:
        note = Node("td", {"colspan": str(len(rows[0].children)), "class": "soft"})
        note.children = [f"The HTML report has {counted(len(rows) - MOST_ROWS, 'more row')}."]
        node.children = [*rows[:MOST_ROWS], Node("tr", children=[note])]
    return node
