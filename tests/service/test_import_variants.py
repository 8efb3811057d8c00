"""Files as people, Windows and spreadsheets save them: the same run, or a message that names the cause."""

import csv
import gzip
import io
import json
import random
import re
import tarfile
import unicodedata
import zipfile
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from import_kit import GOOGLE_CSV, PLAIN_CSV, SAMPLES, asv_file, google, read, sha, values, write, write_asv

from poolservice import limits
from poolservice.errors import InvalidInput, TooLarge
from poolservice.importers import json_stream
from poolservice.importers.fitting import thinned
from poolservice.importers.sources import LOCAL_LIMITS
from poolservice.importers.tables import number_in


def as_text(content):
    return content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)


def ids(path, content):
    return [run.id for run in read(write(path, content))[0]]


def zipped(files):
    with zipfile.ZipFile(body := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return body.getvalue()


def rewritten(text, cell=str, head=str, row=list, **dialect):
    """Write a file's table again, leaving the lines above it as they are."""
    above, start, rest = text.partition("name,")
    header, *rows = csv.reader(io.StringIO(start + rest))
    csv.writer(table := io.StringIO(), **dialect).writerows(
        [row(list(map(head, header))), *(row(list(map(cell, cells))) for cells in rows)]
    )
    return above + table.getvalue()


def numbers(write_number):
    return lambda cell: write_number(float(cell)) if re.fullmatch(r"\d+\.\d+", cell) else cell


def in_german(text):
    return text.translate(str.maketrans(".,", ",."))


ANY_FILE = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank-lines": lambda text: f"\n{text}\n  \n\n",
    "no-final-newline": str.rstrip,
    "nfd": lambda text: unicodedata.normalize("NFD", text),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zip": lambda text: zipped({"out/a.json": text, "__MACOSX/out/._a.json": "?", "out/log.txt": "?"}),
}
ANY_JSON = {
    "minified": lambda value: json.dumps(value, separators=(",", ":")),
    "key-order": lambda value: json.loads(
        json.dumps(value), object_pairs_hook=lambda pairs: dict(pairs[::-1])
    ),
    "numbers-as-text": lambda value: json.loads(json.dumps(value), parse_float=str),
}
ANY_TABLE = {
    "semicolons": lambda text: rewritten(text, delimiter=";"),
    "tabs": lambda text: rewritten(text, delimiter="\t"),
    "quote-all": lambda text: rewritten(text, quoting=csv.QUOTE_ALL),
    "decimal-comma": lambda text: rewritten(text, numbers(lambda n: in_german(str(n))), delimiter=";"),
    "quoted-decimal-comma": lambda text: rewritten(text, numbers(lambda n: in_german(str(n)))),
    "thousands-commas": lambda text: rewritten(text, numbers(lambda n: f"{n:,}")),
    "thousands-points": lambda text: rewritten(text, numbers(lambda n: in_german(f"{n:,}")), delimiter=";"),
    "thousands-spaces": lambda text: rewritten(text, numbers(lambda n: f"{n:_}".replace("_", "\u00a0"))),
    "exponent": lambda text: rewritten(text, numbers(lambda n: f"{n:E}")),
    "title": lambda text: f"Nightly results, by name\n\n{text}",
    "sep-line": lambda text: "sep=;\n" + rewritten(text, delimiter=";"),
    "header-case": lambda text: rewritten(text, head=str.upper),
    "header-words": lambda text: rewritten(text, head=lambda name: name.replace("_", " ").title()),
    "spaces": lambda text: rewritten(text, " {} ".format, "{} ".format),
    "column-order": lambda text: rewritten(text, row=lambda cells: cells[::-1]),
    "trailing-separator": lambda text: rewritten(text, row=lambda cells: [*cells, "", ""]),
    "separator-rows": lambda text: f"{text},,,\n",
    "remarks": lambda text: rewritten(
        text, row=lambda cells: [*cells, "Remarks" if "name" in cells else "ok"]
    ),
}


@pytest.mark.parametrize("variant", ANY_FILE)
def test_any_file_saved_another_way_is_the_same_run(tmp_path, variant):
    for _, content, _ in SAMPLES:
        assert ids(tmp_path / "copy (2).TXT", ANY_FILE[variant](as_text(content))) == ids(
            tmp_path / "a", content
        )


@pytest.mark.parametrize("variant", ANY_JSON)
def test_json_written_another_way_is_the_same_run(tmp_path, variant):
    for content in (content for _, content, _ in SAMPLES if not isinstance(content, str)):
        assert ids(tmp_path / "b", ANY_JSON[variant](content)) == ids(tmp_path / "a", content)


@pytest.mark.parametrize("variant", ANY_TABLE)
@pytest.mark.parametrize("text", [GOOGLE_CSV, PLAIN_CSV], ids=["google", "plain"])
def test_a_table_written_another_way_is_the_same_run(tmp_path, text, variant):
    assert ids(tmp_path / "b", ANY_TABLE[variant](text)) == ids(tmp_path / "a", text)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN_CSV + "Total,3088,1254.125,\n",
        PLAIN_CSV.replace("1024", "1024.0"),
        PLAIN_CSV.replace("1024", '"1,024"'),
        PLAIN_CSV.replace("0.125", "125 us"),
        PLAIN_CSV.replace("3.5", "\uff13.\uff15"),
        PLAIN_CSV.replace("pool,1024", "\x1b[32mpool\x1b[0m\0,1024"),
        PLAIN_CSV + PLAIN_CSV.splitlines()[0],
    ],
)
def test_cells_typed_another_way_are_the_same_run(tmp_path, text):
    assert ids(tmp_path / "b", text) == ids(tmp_path / "a", PLAIN_CSV)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("[]", "holds no results"),
        (PLAIN_CSV.encode("cp1252"), "not text in UTF-8 or UTF-16"),
        (PLAIN_CSV.replace("3.5", "3,5"), "line 4: it has 5 cells and the header has 4"),
        (
            PLAIN_CSV.replace("3.5", '"3,5"'),
            "line 4, column time_ms: '3,5' is not a number with a decimal point",
        ),
        (PLAIN_CSV.replace("3.5", "#DIV/0!"), "line 4, column time_ms: '#DIV/0!' is not a number"),
        (PLAIN_CSV.replace("2027-01-02T03:04:05Z", "01/02/2027"), "line 2, column commit_date: '01/02/2027'"),
        ("name;time_ms\na;1,234\n", "'1,234' may mean 1234 or 1.234. Give --decimal"),
        ("name;time_ms\na;950\nb;1.234\n", "line 3, column time_ms: '1.234' may mean 1.234 or 1234"),
        ("name,time\n,ms\na,1\n", "line 2, column name: the name is empty"),
        ("name,iters,time_s\na,10,1\na,100,9\n", "column iters: rows of 'a' differ only here"),
        ("name,runtime,latency_ms\na,onnx,1\na,trt,9\n", "column runtime: rows of 'a' differ only here"),
        ("name,time,latency_ms\na,128,1\na,256,9\n", "column time: rows of 'a' differ only here"),
        ("name,description,time_s\na,eager,1\na,fused,9\n", "column description: rows of 'a' differ"),
        ("name,,time_s\na,half,1\na,float,9\n", "column without a header: rows of 'a' differ"),
        ("model,duration_s,latency_ms\na,30,1\n", "either 'duration_s' or 'latency_ms' may be the value"),
        ("name,time_ms,unit\na,1,us\n", "the header says ms, and the row says us"),
        ("date,name,time_s\n2027-01-01,a,1\n2027-01-02,a,9\n", "line 3, column date: .* different days"),
        ("name,n,N,time_s\na,1,2,3\n", "two columns are called 'n'"),
        ("name,commit,time_s\na,last week,3\n", "commit.sha: a SHA is"),
        (GOOGLE_CSV.replace(",us,", ",uss,"), "time_unit 'uss' is not"),
        (GOOGLE_CSV + "```\n", "line 10, column real_time: '' is not a number"),
        ('```json\n{"benchmarks": []}\n```', "It begins '```json', which is not JSON"),
        ('{"context": {},\n"benchmarks": [],\n}', "line 3: Invalid JSON: .* at '}'"),
        ('{"context": {},\n"benchmarks": [{"name": "a"', "line 2: Invalid JSON: .* Was it cut off"),
        ('window.BENCHMARK_DATA = {"entries": {}}; alert(1)', "Extra data at 'alert"),
        ({"tests": []}, r"the format is unknown: this JSON starts with the keys \['tests'\]"),
        (
            google({"name": "a", "real_time": "n/a"}),
            r"benchmarks\[0\].real_time: Input should be a valid number",
        ),
        ([{"name": "a", "value": 1, "unit": "s"}, 5], r"\[1\]: Input should be an object"),
        (asv_file(sha(0), {}) | {"version": 1}, "`asv update` converts"),
        (
            asv_file(sha(0), {"a": [[1, 2], [["1", "2", "3"]]]}),
            "results.a: it has 2 results for 3 combinations",
        ),
        (
            asv_file(sha(0), {"a": [None, [["1", "2"]] * 40]}),
            "results.a: a benchmark may have 50,000 combinations",
        ),
        ("[" * 100_000, "nested too deeply"),
        (gzip.compress(PLAIN_CSV.encode())[:-20], "cannot be unpacked"),
        (zipped({"a.csv": PLAIN_CSV})[:-6] + b"\xff\xff\0\0\0\0", "cannot be unpacked"),
        (google({"name": "\ud800", "real_time": 1, "time_unit": "x"}), "time_unit 'x' is not"),
        (zipped({"notes.txt": "?"}), "this archive holds no"),
    ],
    ids=lambda value: str(value)[:20].encode("unicode_escape").decode(),
)
def test_what_cannot_be_read_names_file_place_and_cause(tmp_path, content, message):
    with pytest.raises(InvalidInput, match=f"bad.txt: .*{message}"):
        read(write(tmp_path / "bad.txt", content), commit=None if "last week" in str(content) else sha(0))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "name,time_s,error\na,1,None\nb,2,False\nc,3,\u00b10.1\nd,4,2%\ne,5,3 ms\nf,6,2 retries\n",
            {"a": 1, "b": 2, "c": 3, "d": 4, "e": 5, "f": "failed"},
        ),
        ("name,time_s,result\na,1,PASS\nb,0.01,FAIL\n", {"a": 1, "b": "failed"}),
        ("Benchmark,Score,Score Error (99.9%),Unit\na,12,0.5,ms/op\n", {"a metric=score": 0.012}),
        ("name,median_s,outliers\na,2,3;4\n", {"a": 2}),
        ("name,time,time_ms,time_s\na,12:00:01,1000,1\na,12:00:09,3000,3\n", {"a": 2}),
    ],
)
def test_columns_beside_the_value_neither_spoil_nor_excuse_it(tmp_path, text, expected):
    assert values(read(write(tmp_path / "a.csv", text))[0]) == expected


def test_the_advice_for_a_doubtful_column_works(tmp_path):
    path = write(tmp_path / "a.csv", "model,,duration_s,latency_ms\na,x,10,1\na,y,10,2\na,y,30,3\n")
    runs, _ = read(path, column=["=axis", "duration_s=axis", "latency_ms=value"])
    assert list(values(runs).values()) == [0.001, 0.002, 0.003]


def test_the_decimal_mark_can_be_given(tmp_path):
    path = write(tmp_path / "a", "name;time_s\na;1,234\n")
    assert [values(read(path, decimal=mark)[0])["a"] for mark in ("point", "comma")] == [1234, 1.234]


def test_a_folder_is_the_same_from_above_or_as_an_archive(tmp_path):
    results = write_asv(tmp_path / "repo/.asv/results", [1, 2, 3])
    write(tmp_path / "repo/.asv/html/index.json", {"graphs": []})
    with tarfile.open(tmp_path / "results.tgz", "w:gz") as archive:
        archive.add(results, ".")
    files = {f"..\\{path.relative_to(results)}": path.read_bytes() for path in results.rglob("*.json")}
    runs, _ = read(results)
    assert (len(runs), runs[0].results[0].params) == (3, {"n": 1})
    for path in (
        results.parent,
        tmp_path / "repo",
        tmp_path / "results.tgz",
        write(tmp_path / "z", zipped(files)),
    ):
        assert read(path)[0] == runs
    assert read(*results.rglob("*.json"), commit=None)[0] == runs


def test_cases_over_the_limits_are_fitted_and_reported(tmp_path):
    long = "x" * 300
    rows = [{"name": f"{long}{end}", "real_time": 1} for end in "ab"]
    rows += [{"name": "wide/" + "/".join(["1"] * 70 + [end]), "real_time": 1} for end in "23"]
    [run], report = read(write(tmp_path / "a", google(*rows, {"name": "plain", "real_time": 1})))
    assert len(run.results) == 5
    assert [len(result.name) for result in run.results[:2]] == [limits.NAME_CHARS] * 2
    assert [(note.count, "shortened" in note.cause) for note in report.notes] == [(2, True)]


def test_a_run_over_the_limits_becomes_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RESULTS_PER_RUN", 2)
    runs, _ = read(write(tmp_path / "a", PLAIN_CSV))
    assert [len(run.results) for run in runs] == [2, 1]
    assert runs[0].group == runs[1].group is not None


@pytest.mark.parametrize("count", [10_001, 68_536])
def test_thinning_keeps_median_and_range(count):
    generator = random.Random(count)
    samples = [generator.lognormvariate(0, 1) for _ in range(count)]
    kept = thinned(samples)
    assert len(kept) <= limits.SAMPLES_PER_PROCESS
    assert (median(kept), min(kept), max(kept)) == (median(samples), min(samples), max(samples))


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=100),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(JSON_VALUES, max_size=6), st.integers(1, 40), st.sampled_from([None, 2]))
def test_json_in_pieces_equals_json_at_once(items, piece, indent):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_READ_CHARS", piece)
        stream = json_stream.JsonStream(io.StringIO(json.dumps(items, indent=indent)), LOCAL_LIMITS)
        assert [record.value for record in stream.records()] == items


def test_a_long_list_passes_where_one_large_value_does_not():
    def count(text, **small):
        return len(list(json_stream.JsonStream(io.StringIO(text), LOCAL_LIMITS._replace(**small)).records()))

    items = [{"name": "x" * 50}] * 100
    assert count(json.dumps(items), document_chars=1000) == 100
    for small in ({"document_chars": 1000}, {"document_values": 100}):
        with pytest.raises(TooLarge, match="one JSON value may"):
            count(json.dumps({"items": items}), **small)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.floats(1e-9, 1e12), st.sampled_from(["", ",", ".3f", ",.3f", ".2e"]))
def test_a_number_reads_alike_under_its_own_mark(number, style):
    text = format(number, style)
    assert number_in(text, "point") == number_in(in_german(text), "comma") == float(text.replace(",", ""))


def _damaged(value, generator):
    """Return a copy with one part replaced or removed."""
    if not isinstance(value, dict | list) or not value or generator.random() < 0.15:
        return generator.choice(
            [None, "", "x", "\0\ud800", -1, 10**400, 1e308, float("nan"), True, [], [[]], {}, {"": 1}]
        )
    copy = value.copy()
    key = generator.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if generator.random() < 0.1:
        del copy[key]
    else:
        copy[key] = _damaged(copy[key], generator)
    return copy


def test_a_damaged_document_is_read_or_refused_but_never_crashes(tmp_path):
    generator, outcomes = random.Random(7), set()
    for _, content, _ in SAMPLES:
        if isinstance(content, str) and not content.startswith("window"):
            continue
        document = json.loads(content.partition("=")[2]) if isinstance(content, str) else content
        for _ in range(60):
            try:
                text = read(write(tmp_path / "a", json.dumps(_damaged(document, generator))))[
                    1
                ].model_dump_json()
                outcomes.add("read")
            except InvalidInput as error:
                text = str(error)
                outcomes.add("refused")
            assert text.encode()
    assert outcomes == {"read", "refused"}
