"""Users' text stays text, and the table fits."""

import os
import random
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from recsys.errors import RecsysError
from recsys.reports.latex import as_latex
from recsys.reports.markdown import as_markdown
from recsys.reports.spreadsheet import rows_as_csv
from recsys.reports.table import columns_of
from recsys.reports.terminal import as_text
from tests.reports.reading import Page, compared, page, records, svg_texts, write

MARKUP = "<b>a</b> | *b* _c_ `d` $\\e$ &lt; [f](g)"


def test_markup_and_control_characters_in_every_format(copy, capsys):
    source = {"auc": 0.9, "source": "<i>x</i> 100%"}
    copy("<img src=x>", name=MARKUP, valid=0.9, published=source)
    copy(os.fsdecode(b"caf\xe9"), name="模型\x1b[2J\n\u202e", valid=0.8)
    copy("c", result={"status": "failed", "error": "</td><script>1</script>\x07"})
    write()
    shown = "模型\\x1b[2J\\n\\u202e"

    printed = capsys.readouterr()
    assert printed.out.replace("\n", "").isprintable()
    assert (MARKUP in printed.out, shown in printed.out, printed.err) == (True, True, "")

    html = page()
    assert not html.tags & {"b", "i", "script"}
    assert html.links == ["#left-out"]
    assert {MARKUP, shown, "<img src=x>", "caf\\udce9", "</td><script>1</script>\\x07"} < set(html.cells)
    for texts in [*html.plots, svg_texts(Path("runs/report/report.svg").read_bytes())]:
        assert {f"(1)  {MARKUP}", f"(2)  {shown}"} < set(texts)

    rendered = Page(MarkdownIt("js-default", {"html": True}).render(Path("runs/report/report.md").read_text()))
    assert rendered.tags == {"table", "thead", "tbody", "tr", "th", "td", "p"}
    assert {MARKUP, shown, "</td><script>1</script>\\x07"} < set(rendered.cells)

    assert [row["name"] for row in records()] == [MARKUP, shown]
    assert r"\textless{}i\textgreater{}x\textless{}/i\textgreater{} 100\%" in Path("runs/report/report.tex").read_text()
    with pytest.raises(RecsysError) as caught:
        write(baseline="none")
    assert shown in str(caught.value)


def test_any_name_survives_markdown(copy):
    copy("a")
    comparison, draw, markdown = compared(), random.Random(0), MarkdownIt("js-default", {"html": True})
    for _ in range(300):
        name = "".join(draw.choices([*"\\`*_[]()<>|&~$!#-:;aé1", "_", "amp;", "a b"], k=draw.randint(1, 10)))
        comparison.labels[0].texts[0] = name
        assert Page(markdown.render(as_markdown(comparison))).cells[:3] == ["1", name, "1"]


def test_latex(copy):
    copy("a", name="\\input{x} 5% a_b&c #1 $~^--", valid=0.9, test=0.8, published={"auc": 0.85})
    copy("b", name="b", valid=0.8)
    text = as_latex(compared(baseline="b"))
    spelled = r"\textbackslash{}input\{x\} 5\% a\_b\&c \#1 \$\textasciitilde{}\textasciicircum{}-{}-"
    assert f"\n1 & {spelled} & 1 & 0.9000 & " in text
    assert "& 0.8500 & $-$0.0500 &" in text
    assert text.isascii()
    top, *lines = (line for line in text.splitlines() if line.endswith(r"\\"))
    columns = len(re.search(r"\\begin\{tabular\}\{(\w+)\}", text)[1])
    assert [line.count(" & ") + 1 for line in lines] == [columns] * 3
    assert sum(map(int, re.findall(r"multicolumn\{(\d+)", top))) == columns


def test_csv_has_no_formulas_and_keeps_negative_numbers(copy):
    names = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1", 'a,"b"']
    for number, name in enumerate([*names, names[-1]]):
        embedding = {"initializer": "constant", "initial_scale": -0.5 - number}
        copy(str(number), name=name, valid=0.9 - number / 10, embedding=embedding)
    Path("t.csv").write_text(rows_as_csv(compared(baseline=1)))
    rows = records("t.csv")
    assert [row["name"] for row in rows[:6]] == [f"'{name}" for name in names[:5]] + names[5:]
    assert rows[1]["embedding.initial_scale"] == "-1.5"
    assert float(rows[1]["valid_auc_minus_baseline"]) == pytest.approx(-0.1)


def test_a_wide_table_is_folded_to_the_terminal(copy):
    for name in ("logistic_frappe", "dcnv2_frappe"):
        for seed in (0, 1):
            copy(f"{name}{seed}", name=name, seed=seed, valid=0.7 + seed / 9, published={"auc": 0.9, "logloss": 0.2})
    comparison = compared(baseline=1)

    def figures(text):
        return sorted(re.findall(r"\S*\d\.\d+", text))

    whole = as_text(comparison, 300)
    assert whole.count("logistic_frappe") == 1
    for width in (80, 100, 120):
        text = as_text(comparison, width)
        assert max(map(len, text.splitlines())) <= width
        assert figures(text) == figures(whole)


def test_a_search_of_fifty_points(copy):
    draw = random.Random(0)
    for number in range(50):
        model = {"dropout": draw.uniform(0, 0.5), "batch_norm": number % 2 == 0}
        copy(str(number), optimizer={"lr": 10 ** draw.uniform(-4.2, 0)}, model=model, valid=0.9 - number / 200)
    write(baseline=50)
    scores, against, learning, _ = page().plots
    assert sum(text.startswith("(") for text in scores) == 50
    assert {"model.dropout", "model.batch_norm", "true", "optimizer.lr", "0.0001", "0.001", "0.01"} < set(against)
    named = [text.split()[0] for text in learning if text.startswith(("(", "other"))]
    assert named == [*(f"({number})" for number in (*range(1, 8), 50)), "other"]


def test_many_settings_do_not_hide_the_scores(copy):
    trainer = {"epochs": 7, "min_delta": 0.1, "clip_norm": 2.0, "keep_best": False, "monitor": "logloss"}
    copy("odd", trainer=trainer, optimizer={"lr": 0.3}, valid=0.5)
    for lr in (0.1, 0.2):
        copy(str(lr), optimizer={"lr": lr})
    comparison = compared()
    headings = [column.heading for column in columns_of(comparison)]
    assert (headings.index("optimizer.lr"), headings.index("n")) == (1, 5)
    text = as_text(comparison, 120)
    assert all(f"trainer.{key}" in text for key in trainer)
    assert max(map(len, text.splitlines())) <= 120


def test_a_wild_log_loss_does_not_set_the_scale(copy):
    for lr, logloss in [(0.001, 0.45), (0.01, 0.44), (0.1, 400.0)]:
        copy(str(lr), optimizer={"lr": lr}, valid={"logloss": logloss}, test={"logloss": logloss})
    write(metric="logloss")
    scores, against, *_ = page().plots
    assert "off the scale" in scores
    for texts in (scores, against):
        assert 0.44 < max(float(text) for text in texts if re.fullmatch(r"[\d.]+", text)) < 0.46
