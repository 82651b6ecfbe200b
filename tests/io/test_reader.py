import subprocess
import sys

import pytest

import preshape as ps

TPS = "".join(f"LM=1\n{i} 2\nID={name}\n" for i, name in enumerate("abc"))


def test_summary_records_are_dropped(read):
    with pytest.warns(ps.DataWarning, match="'Consensus' summarizes"):
        data = read("a.tps", TPS.replace("ID=b", "ID=Consensus"), groups=["x", "all", "y"])
    assert (data.names, list(data.groups)) == (["a", "c"], ["x", "y"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "sex"}, "no column 'sex'"),
        ({"groups": ["m"]}, "each of the 3"),
        ({"id_column": "tag"}, "no column 'tag'"),
        ({"dims": 3}, "dims=3"),
        ({"curves": "only"}, "needs curves"),
        ({"foreground": "gray"}, "integer label value"),
        ({"decimal": ";"}, "decimal must be"),
        ({"encoding": "klingon"}, "klingon"),
        ({"table": "absent.csv"}, "absent.csv"),
    ],
)
def test_invalid_option_raises_input_error(read, options, message):
    with pytest.raises(ps.InputError, match=message):
        read("a.tps", TPS, **options)


def test_absent_unsupported_and_oversized_files_are_rejected(save, tmp_path):
    with pytest.raises(ps.InputError, match="has no supported files"):
        ps.read(tmp_path)
    with pytest.raises(ps.InputError, match="no such file"):
        ps.read(tmp_path / "a.tps")
    with pytest.raises(ps.InputError, match="suffix"):
        ps.read(save("a.xls", "?"))
    for name in ("a.tps", "a.ply"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(1_100_000_000)
        with pytest.raises(ps.InputError, match="1,100 MB exceed"):
            ps.read(tmp_path / name)


def test_reading_text_does_not_import_large_dependencies(save):
    script = "import sys, preshape; preshape.read(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, save("a.tps", TPS)], text=True).split()
    assert not {"jax", "scipy", "skimage", "trimesh", "PIL", "openpyxl", "matplotlib"} & set(modules)


def test_group_and_id_headings_are_recorded(read, save):
    for text in ("Specimen,Sex,x,y\na,m,0,0\na,m,1,1\n", "Specimen,Sex,x1,y1,x2,y2\na,m,0,0,1,1\n"):
        subset = read("a.csv", text, groups="sex")[:1]
        assert (subset.group_column, subset.id_column) == ("Sex", "Specimen")
    joined = read("a.tps", TPS, table=save("t.csv", "Voucher,Site\na,x\nb,x\nc,y\n"), groups="site")
    assert (joined.group_column, joined.id_column) == ("Site", "Voucher")
    unnamed = read("a.tps", TPS, groups=list("xxy"))
    assert (unnamed.group_column, unnamed.id_column) == (None, None)
