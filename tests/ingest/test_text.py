"""Delimited text: encodings, dialects, titles, headers and ragged rows."""

import pytest

from models.errors import InvalidInputError

CLEAN = {"city": ["Köln", "Lee, C", "Oslo"], "size": [1.5, 20.0, 3.25], "rooms": [2, 3, 4]}
BODY = 'city,size,rooms\nKöln,1.5,2\n"Lee, C",20,3\nOslo,3.25,4\n'
GERMAN = "city;size;rooms\nKöln;1,5;2\nLee, C;20;3\nOslo;3,25;4\n"


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        GERMAN,
        "\ufeff" + BODY,
        BODY.rstrip(),
        BODY.replace("\n", "\r\n"),
        BODY.replace("\n", "\r"),
        BODY.replace("ö", "o\u0308"),
        BODY.replace("Lee, C", "Lee,\xa0C\0"),
        "\n\n" + BODY.replace("2\n", "2\n\n   \n,,\n") + ",,\n\n",
        BODY.replace("\n", ",,\n"),
        BODY.replace("\n", ",\n").replace("rooms,", "rooms"),
        BODY.replace('"', "'"),
        GERMAN.replace(";", "\t"),
        GERMAN.replace(";", "|"),
        GERMAN.replace(";", " ; "),
        "sep=;\n" + GERMAN,
        "Flats, 2024\n\n" + GERMAN,
        "Flats,,\n,,\n" + BODY,
        "Source,Land registry\nExported,2024-01-13\n\n" + BODY,
        BODY.replace("\n", "\r\r\n"),
        "# made by a script\n" + BODY,
        ",Flat,\n" + BODY,
        BODY.replace("rooms\n", "rooms\n,m²,-\n"),
        BODY + "Total,24.75,9\n\nSource: land registry\n",
        "```csv\n" + BODY + "```\n",
        'city, size, rooms\nKöln, 1.5, 2\n "Lee, C", 20, 3\nOslo, "3.25", 4\n',
        'city     size rooms\nKöln      1.5     2\n"Lee, C"   20     3\n Oslo    3.25     4 \n',
    ],
)
def test_a_form_gives_the_table_of_its_clean_twin_and_can_be_sent_back(upload, text):
    result = upload(text)
    assert result.values == CLEAN
    assert result.predict(BODY) == CLEAN
    if ",,\n" not in text:
        assert result.predict(text) == CLEAN


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "größe;preis\n1,5;3,20\n2,5;4,10\n"),
        ("cp1252", "temp °C,n\n1,2\n"),
        ("cp1252", "item,price\ntea,£17.44\njam,£3.50\n"),
        ("cp1252", "Price (¥),n\n1,2\n"),
        ("cp1252", "naam;bedrag\nJan;€ 6.558,09\n"),
        ("cp1250", "Kowalski Ł;cena\nŁódź;5 €\nKraków;6 €\nGdańsk;7 €\n"),
        ("gbk", "城市,人口\n北京,1\n上海,2\n广州,3\n"),
        ("cp1251", "город,число\nМосква,1\nКазань,2\n"),
        ("cp932", "都市,人口\nとうきょう,1\nおおさか,2\n"),
        ("utf-16", "größe\t城市\n1\t北京\n"),
        ("utf-16-le", "size\tcity\n1\tKöln\n2\tOslo\n"),
    ],
)
def test_text_survives_its_encoding(upload, encoding, text):
    expected = upload(text).values
    result = upload(text.encode(encoding))
    assert result.values == expected
    assert ("guessed_encoding" in result.warnings) == (not encoding.startswith("utf"))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(upload, encoding):
    text = "name,n\n" + "plain,1\n" * 150_000 + "café,2\n"
    assert upload(text.encode(encoding)).values["name"][-1] == "café"


def test_the_response_shows_what_was_decided(upload):
    parsing = upload("größe;preis\n1,5;3,20\n2,5;4,10\n".encode("cp1252")).summary.parsing
    assert (parsing.encoding, parsing.delimiter, parsing.decimal) == ("cp1252", ";", ",")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n3,4\n", {"column_1": [1, 3], "column_2": [2, 4]}),
        ("a,1.5\nb,2\n", {"column_1": ["a", "b"], "column_2": [1.5, 2]}),
        ("1,5;3,2\n2,5;4,1\n", {"column_1": [1.5, 2.5], "column_2": [3.2, 4.1]}),
        ("?,1\n2,3\n", {"column_1": [None, 2], "column_2": [1, 3]}),
        ("5,,\n1,2,3\n", {"column_1": [5, 1], "column_2": [None, 2], "column_3": [None, 3]}),
        ("p,x\ne,x\np,b\n", {"column_1": ["p", "e", "p"], "column_2": ["x", "x", "b"]}),
        ("land,2019,2020\nfr,1,2\n", {"land": ["fr"], "2019": [1], "2020": [2]}),
        ("0,1,2\n.5,.25,1\n", {"0": [0.5], "1": [0.25], "2": [1]}),
        ("a,b\nx,y\n", {"a": ["x"], "b": ["y"]}),
        ("x\n1,5\n2,5\n", {"x": [1.5, 2.5]}),
        ("full name\nAnn Lee\nBo\n", {"full name": ["Ann Lee", "Bo"]}),
        (",a\n0,5\n1,6\n", {"column_1": [0, 1], "a": [5, 6]}),
        ("a,\n0,5\n1,6\n", {"a": [0, 1], "column_2": [5, 6]}),
        ("a, a ,a_2,\n1,2,3,4\n", {"a": [1], "a_3": [2], "a_2": [3], "column_4": [4]}),
        ('"a\nb",c\n1,2\n', {"a b": [1], "c": [2]}),
        ("id,tags\n1,a|b|c\n2,d|e|f\n", {"id": [1, 2], "tags": ["a|b|c", "d|e|f"]}),
        ('a,b\n"say \\"hi\\", now",1\n', {"a": ['say "hi", now'], "b": [1]}),
        ('a,b\n"C:\\dir\\",1\n', {"a": ["C:\\dir\\"], "b": [1]}),
        ('a\tb\n"Al" Y\t1\n"open\t2\n', {"a": ['"Al" Y', '"open'], "b": [1, 2]}),
        ("Source,Census\nYear,2024\n\nx,y\n1,2\n3,4\n", {"x": [1, 3], "y": [2, 4]}),
        ("a,b\n5'11\",'90s\n", {"a": ["5'11\""], "b": ["'90s"]}),
    ],
)
def test_names_and_first_rows(upload, text, expected):
    result = upload(text)
    assert result.values == expected
    assert ("no_header" in result.warnings) == (not result.summary.parsing.header)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a:b\n1:2\n", {"delimiter": ":"}, {"a": [1], "b": [2]}),
        ("1,2\n3,4\n", {"header": True}, {"1": [3], "2": [4]}),
        ("a,b\n", {"header": False}, {"column_1": ["a"], "column_2": ["b"]}),
        ("x,y\n\na,b\n1,2\n", {"skip_rows": 2}, {"a": [1], "b": [2]}),
        ('a,b\n"x,1\ny,2\n', {"quote": "none"}, {"a": ['"x', "y"], "b": [1, 2]}),
        ("a,b\n臺北,1\n".encode("big5"), {"encoding": "big5"}, {"a": ["臺北"], "b": [1]}),
        ("a\0,b\n1,2\n", {"encoding": "utf-8"}, {"a": [1], "b": [2]}),
        ("[],b\n1,2\n", {"format": "csv"}, {"[]": [1], "b": [2]}),
    ],
)
def test_each_choice_can_be_overridden(upload, content, options, expected):
    assert upload(content, **options).values == expected


@pytest.mark.parametrize(
    "text",
    [
        '"size" "city"\n"r1" 1.5 "Lee, C"\n"r2" NA "Oslo"\n',
        '"size","city"\n"r1",1.5,"Lee, C"\n"r2",NA,"Oslo"\n',
        "size\tcity\nr1\t1.5\tLee, C\nr2\tNA\tOslo\n",
    ],
)
def test_row_names_need_no_name_in_the_header(upload, text):
    result = upload(text)
    expected = {"column_1": ["r1", "r2"], "size": [1.5, None], "city": ["Lee, C", "Oslo"]}
    assert result.values == result.predict(text) == expected
    assert "row_names" in result.warnings


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([r'"say \"hi\" now"'], ['say "hi" now']),
        ([r'"5\""', '"x"'], ['5"', "x"]),
        ([r'"C:\dir"', r'"a\\b \"c\""'], ["C:\\dir", 'a\\b "c"']),
        ([r'"C:\dir\"', r'"{""a"": ""\""""}"'], ["C:\\dir\\", r'{"a": "\""}']),
    ],
)
def test_backslashes_may_come_late(upload, cells, expected):
    result = upload("a,b\n" + "x,1\n" * 100 + "".join(f"{cell},2\n" for cell in cells))
    assert result.values["a"][100:] == expected


@pytest.mark.parametrize("body", ["a\n1\n2\n", "a,b\n1,x\n2,y\n", BODY])
def test_a_markdown_fence_is_no_part_of_a_table(upload, body):
    clean, fenced = upload(body), f"```csv\n{body}```\n"
    assert upload(fenced).values == clean.predict(fenced) == clean.values


def test_a_short_row_is_filled_and_reported(upload):
    result = upload("a,b,c\n1,2,3\n\n4,5\n6,7,8\n")
    assert result.values == {"a": [1, 4, 6], "b": [2, 5, 7], "c": [3, None, 8]}
    assert "Row 1 (line 4)" in result.warnings["short_rows"]


def test_a_late_trailing_delimiter_is_harmless(upload):
    assert upload("a,b\n" + "1,2\n" * 100 + "3,4,\n").table[-1:].to_pylist() == [{"a": 3, "b": 4}]


def test_a_row_named_total_stays_unless_it_is_one(upload):
    assert upload("firm,staff\nShell,5\nEni,6\nTotal,7\n").summary.rows == 3


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "ragged_rows", 3),
        ("a,b\n1,2,3\n4,5,6\n", "ragged_rows", 2),
        ("a\tb\n1\t2\t3\n1\t5\t6\n", "ragged_rows", 2),
        ('a,b\n"x\ny",2\n' + "1,2\n" * 100 + "3,4,5,6\n", "ragged_rows", 104),
        ('a,b\n1,"open\n2,x\n', "unclosed_quote", 2),
        ('a,b\n1,"open\n2,x\n3,"y"\n4,z\n', "unclosed_quote", 2),
    ],
    ids=range(6),
)
def test_rows_that_would_shift_or_vanish_are_refused_by_line(upload, text, code, line):
    with pytest.raises(InvalidInputError, match=rf"[Ll]ine {line}\b") as caught:
        upload(text)
    assert caught.value.code == code
