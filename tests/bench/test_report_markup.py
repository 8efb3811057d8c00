"""Other people's text stays text in every kind of report, as real parsers read it."""

import re
from collections import Counter
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from report_kit import comparison_of

from poolbench.reports import markup
from poolbench.reports.junit import render_junit
from poolbench.reports.markdown import render_markdown
from poolbench.reports.page import render_page
from poolservice.comparison import Group, KernelChange

PIECES = [
    *("@all", "@acme/team", "#12", "GH-12", "!3", "~bug", "%1", "&4", "$x$", ":tada:", "deadbeef1"),
    *(
        "https://example.com",
        "www.example.com",
        "a@example.com",
        "[a](b)",
        "![a](b)",
        "[^1]",
        "[[a]]",
        "&#64;a",
    ),
    *("<img src=x>", "</details>", "</code>", "<!--", "-->", "]]>", "<script>", '"', "'", "{{ 1 }}"),
    *("/close", "\n/merge\n", "\n```\n/close\n", "\n::error::x", "\r ::stop-commands::x", "##[error]x"),
    *("|", "\\|", "\\", "`", "``", "`" * 90, "~~~", "**", "_", "---", "1. ", "> ", "# ", ".", ":", " ", "\t"),
    *("\n", "\n\n", "\r", "\0", "\x1b[0K", "\x85", "\u2028", "\u202e", "\uffff", "\U0001f600", "word"),
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map("".join)
seeded = settings(max_examples=60, deadline=None, derandomize=True, database=None)
# What either forge would turn into a mention, a reference, a link, an emoji or a formula outside code.
LIVE = re.compile(r"[@#!~$&\[\]<>/\\*_`]|%\w|:\w|\w\.[a-z]|[A-Z]-\d|\b[0-9a-f]{7}")
PLAIN = comparison_of({"wrong": "wrong", "slower": 1.3, "same": 1})
MANY = comparison_of({f"池{number}": 1.3 for number in range(100)})


def comparison_with(text):
    text = f"{text}x{text}"  # Never empty, so that every part of a report is there.
    comparison = PLAIN.model_copy(deep=True)
    comparison.project = comparison.headline = text
    comparison.notes, comparison.groups = [text], [Group(verdict="wrong", count=1, axes={}, text=f"{text}!")]
    for side in (comparison.base, comparison.head):
        side.subject = side.branch = side.environment = text
    comparison.machines[0].name = comparison.machines[0].device = text
    for index, case in enumerate(comparison.cases):
        case.name = case.unit = case.error = case.note = case.reproduce = text
        case.impl = case.machine = f"{text}{index}"
        case.params, case.kernel_changes = {text: text}, [text]
    names = dict.fromkeys(("name", "impl", "architecture", "text"), text)
    comparison.kernel_changes = [KernelChange(**names, status="changed", base=None, head=None)]
    return comparison


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.prose, self.code, self.cells = Counter(), [], [], []
        self._in_code = False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self._in_code = tag == "code"
        if not self._in_code:
            self.tags[tag, *(name for name, _ in attributes)] += 1
        if tag == "td":
            self.cells.append("")

    def handle_endtag(self, tag):
        self._in_code = False

    def handle_comment(self, data):
        self.tags["comment"] += 1

    def handle_data(self, data):
        (self.code if self._in_code else self.prose).append(data)
        if self.cells:
            self.cells[-1] += data.strip()


def rendered(markdown):
    return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


MARKDOWN_TAGS = rendered(render_markdown(comparison_with("x"))).tags
HTML_TAGS = Page(render_page(comparison_with("x"))).tags


def assert_no_command(document):
    assert "##[" not in document
    assert not [line for line in document.splitlines() if line.lstrip().startswith("::")]
    assert document.replace("\n", "").replace("\t", "").isprintable()


@seeded
@given(texts)
@example("".join(PIECES))
@example(" ".join(PIECES))
@example("1. ")
def test_markdown_keeps_its_shape_and_nothing_in_it_is_live(text):
    markdown = render_markdown(comparison_with(text))
    page = rendered(markdown)
    assert page.tags == MARKDOWN_TAGS
    assert (page.cells[1], page.cells[8]) == ("wrong", "regressed")
    assert not [part for part in page.prose if LIVE.search(part)]
    assert not [line for line in markdown.splitlines() if line.lstrip().startswith("/")]
    assert_no_command(markdown)


@seeded
@given(texts)
def test_html_and_xml_keep_their_shape(text):
    html, xml = render_page(comparison_with(text)), render_junit(comparison_with(text))
    assert Page(html).tags == HTML_TAGS
    tests = ElementTree.fromstring(xml).iter("testcase")
    assert [[child.tag for child in test] for test in tests] == [["failure"], ["failure"], ["system-out"]]
    assert_no_command(html + xml)


@pytest.mark.parametrize("name", ["a|b", "ns::pool<float, 4>", "@all #1 *x* [a](b) &amp; \\", "größe 池化"])
def test_a_name_reads_as_it_was_written(name):
    assert rendered(f"{markup.table_head(['Case'])}\n{markup.row([markup.code(name)])}").code == [name]


def test_a_sentence_keeps_its_plain_words_plain():
    said = "6 of 1,024 cases regressed (up to +30.1%): all 6 are bfloat16 and channels_last."
    assert markup.text(said) == said.replace("bfloat16", "`bfloat16`").replace(
        "channels_last", "`channels_last`"
    )


@seeded
@given(st.integers(600, 6000))
def test_any_limit_is_kept_with_whole_rows_and_a_true_count(most_bytes):
    markdown = render_markdown(MANY, most_bytes=most_bytes, link="https://example.com/a (1)")
    assert len(markdown.encode()) <= most_bytes
    assert markdown.count("<details>") == markdown.count("</details>")
    assert f"no room here for {100 - markdown.count('| regressed |')} more" in markdown
    assert rendered(markdown).tags["a", "href"] == 1


def test_the_longest_texts_leave_a_comment_within_its_limit():
    markdown = render_markdown(comparison_with("\U0001f600 a " * 2000), most_bytes=65_000)
    assert len(markdown.encode()) <= 65_000
    assert "| wrong |" in markdown
