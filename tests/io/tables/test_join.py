import pandas as pd
import pytest

import preshape as ps

TPS = "".join(f"LM=1\n{i} 2\nID={name}\n" for i, name in enumerate("abc"))


@pytest.mark.parametrize(
    "table",
    [
        "id,site,mass\nc,Plot 1 2,3\na,east,1.5\nb,east,2\n",
        "Field notes\nmass;site;photo\n3;Plot 1 2;c.jpg\n1,5;east;a.jpg\n2;east;b.jpg\n",
        ",site,mass\nc,Plot 1 2,3\na,east,1.5\nb,east,2\na,east,1.5\n",
        pd.DataFrame({"site": ["Plot 1 2", "east", "east"], "mass": [3, 1.5, 2]}, index=list("cab")),
    ],
)
def test_covariate_table_is_joined_by_id(read, save, table):
    data = read("a.tps", TPS, table=save("t.csv", table) if isinstance(table, str) else table, groups="Site")
    assert list(data.groups) == ["east", "east", "Plot 1 2"]
    assert data.covariates.to_dict("list") == {"mass": [1.5, 2, 3]}


def test_unmatched_ids_are_reported(read, save):
    with pytest.raises(ps.InputError, match=r"t\.csv: .*no row for 'b', 'c'"):
        read("a.tps", TPS, table=save("t.csv", "id,mass\na,1\nB,2\n"))
    with pytest.raises(ps.InputError, match="lines 2 and 3 give different values for the same ID, 'a'"):
        read("a.tps", TPS, table=save("t.csv", "id,mass\na,1\na,2\nb,1\nc,1\n"))
    with pytest.warns(ps.DataWarning, match="rows for 'd' match no specimen"):
        read("a.tps", TPS, table=save("t.csv", "id,mass\na,1\nb,2\nc,3\nd,4\n"))
