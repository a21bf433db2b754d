import base64
import re
from xml.etree import ElementTree

from matplotlib.figure import Figure
from pandas import DataFrame

from unimask.reports.page import Code, Heading, page

NAME = "<script>\"'&{{ 1 }}</script>"


def test_every_kind_of_part_is_escaped():
    frame = DataFrame({NAME: [NAME]}, index=[NAME])
    html = page(NAME, {NAME: [NAME, Heading(NAME), Code(NAME), frame, Figure(label=NAME)], "b": [], "c": []})
    assert "<script" not in html and html.count("&lt;script&gt;&#34;&#39;&amp;{{ 1 }}") == 11
    assert "default-src 'none'" in html


def test_cells():
    html = page("", {"": [DataFrame({"name": ["007", "x"], "count": [1234, 5], "share": [0.12345, None]})]})
    assert re.findall("<td[^>]*>(.*?)</td>", html) == ["007", "1,234", "0.123", "x", "5", "-"]


def test_a_figure_shows_names_as_typed():
    axes = Figure(layout="constrained").subplots()
    axes.bar(["$x^$", "日本", "bell\x07"], [1, 10, 1000], log=True)
    axes.set_title(r"$\nope$")
    picture = base64.b64decode(re.search('base64,(.*?)"', page("", {"": [axes.figure]}))[1])
    assert {"$x^$", "日本", "bell\ufffd", r"$\nope$", "1,000"} <= set(ElementTree.fromstring(picture).itertext())
