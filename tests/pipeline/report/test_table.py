import re

import pytest
from pandas.testing import assert_frame_equal

from symnets.pipeline.errors import UserError
from symnets.pipeline.report.outside import read_table

HEADER = "model,n_train,seed,test_error\n"
CLEAN = HEADER + "réseau,100,0,0.5\nréseau,1600,1,0.125\n"


def read(tmp_path, content):
    path = tmp_path / "runs.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path)


VARIANTS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "European": CLEAN.replace(",", ";").replace(".", ",").replace("1600", "1.600"),
    "title": "Results, March\n\nsep=,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", ",\n,,,\n\n"),
    "header spelling": CLEAN.replace(HEADER, " Model , N Train,SEED,Test-Error\n"),
    "model spelling": CLEAN.replace("réseau,1600", " Réseau ,1600"),
    "formatted": HEADER + 'réseau,100.00,0.0,50%\nréseau,"1,600.00",1,12.5 %\n',
    "full width": CLEAN.replace("réseau,1600", "ｒéｓｅａｕ,１６００"),
    "exponents": HEADER + "réseau,1e2,0,5E-01\nréseau,1.6E+03,1,.125\n",
    "percent column": "model,n_train,seed,test error (%)\nréseau,100,0,50\nréseau,1 600,1,12.5\n",
    "more columns": ",seed,test_error,n_train,model,x\n0,0,.5,100,réseau\n1,1,.125,1600,réseau,a\n",
    "pasted twice": CLEAN.replace("0.5\n", "0.5\n" + HEADER),
    "comments": CLEAN + "# rerun in March, April, May, June, July\n",
    "grid rows": CLEAN.replace("error\n", "error,wave\nréseau,100,0,,grid\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_spreadsheets_variants_read_as_the_clean_file(tmp_path, variant):
    clean = read(tmp_path, CLEAN)
    assert clean.values.tolist() == [["réseau", 100, "0", 0.5], ["réseau", 1600, "1", 0.125]]
    assert_frame_equal(read(tmp_path, VARIANTS[variant]), clean)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column model, n_train, seed, test_error"),
        ("model;n_train;seed;accuracy\n", "no column test_error"),
        (HEADER, "no results below the header"),
        (CLEAN.replace("seed,", "seed,Seed,"), "two columns are called seed"),
        (CLEAN.replace("0.125", "12.5"), "line 3: test_error '12.5' is not a fraction"),
        (CLEAN.replace("0.125", "nan"), "line 3: test_error 'nan' is not a number"),
        (CLEAN.replace("0.125", ""), "line 3: test_error '' is not a number"),
        (CLEAN.replace("0.125", "0,125"), "line 3: 5 values under 4 columns"),
        (CLEAN.replace("1600", "1.600"), "line 3: n_train '1.600' is not a whole number"),
        (CLEAN.replace("1600", "1.000"), "line 3: n_train '1.000' is not a whole number"),
        (CLEAN.replace("1600", "0"), "line 3: n_train '0' is not a whole number above 0"),
        (CLEAN.replace("réseau,1600", ",1600"), "line 3: model is empty"),
        (CLEAN.replace("1600,1", "100,0"), "line 3: réseau at 100, seed 0 is on line 2 too"),
        (CLEAN + "# réseau,200,0,0.3", "line 4: '# réseau' may be a comment"),
        (b"PK\x03\x04\x14\x00", "save the sheet as CSV"),
        (HEADER + "".join(f"m{k},1,0,0\n" for k in range(41)), "the limit is 40"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_tables_name_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"runs\.csv: .*{re.escape(message)}"):
        read(tmp_path, content)


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("symnets.pipeline.files.csv_input.MAX_BYTES", 50)
    with pytest.raises(UserError, match="larger than the limit of 50 bytes"):
        read(tmp_path, CLEAN)


def test_folds_count_by_their_test_items(tmp_path):
    (file := tmp_path / "t.csv").write_text(
        "model,n_train,seed,test_error,test_items,fold\na,10,0,0.5,10,0\na,10,0,0.1,30,1\n"
    )
    assert read_table(file).test_error.tolist() == [pytest.approx(0.2)]
