import pytest

import preshape as ps

POINTS = "1 2 3\n4 5 6\n"


def test_subdirectories_are_groups_in_natural_order(save, tmp_path):
    for name in ("oak/leaf10.pts", "oak/leaf2.PTS", "ash/left/a.pts", "oak/._leaf2.pts", ".git/a.pts", "notes.txt"):
        save(name, POINTS)
    data = ps.read(tmp_path)
    assert (data.names, list(data.groups)) == (["a", "leaf2", "leaf10"], ["ash", "oak", "oak"])
    assert data.covariates["folder"][0] == "ash/left"
    assert data.notes == ["These files are not read as specimens: notes.txt."]


@pytest.mark.parametrize(
    ("files", "message", "pattern"),
    [
        (["a_local.particles", "a_world.particles"], "local and world", "*world*"),
        (["a.pts", "a.png"], "landmark files and images|images and landmark files", "*.pts"),
        (["a.csv", "a.png"], "tables and images|images and tables", "*.csv"),
        (["a.pts", "oak/b.pts"], "'a' have no group", "oak/*"),
    ],
)
def test_mixed_directory_requires_pattern(save, tmp_path, files, message, pattern):
    for name in files:
        save(name, POINTS)
    with pytest.raises(ps.InputError, match=message):
        ps.read(tmp_path)
    assert len(ps.read(tmp_path, pattern=pattern)) == 1


def test_table_that_conflicts_with_subdirectories_is_rejected(save, tmp_path):
    save("oak/a.pts", POINTS)
    with pytest.raises(ps.InputError, match="gives 'a' the group 'ash', but the data have 'oak'"):
        ps.read(tmp_path, table=save("t.csv", "id,group\na,ash\n"))


def test_specimen_in_two_formats_counts_once(save, tmp_path):
    save("a.pts", POINTS), save("a.particles", POINTS)
    assert ps.read(tmp_path).names == ["a"]
    save("a.pts", POINTS.replace("1", "7"))
    with pytest.raises(ps.InputError, match=r"different points.*pattern="):
        ps.read(tmp_path)
