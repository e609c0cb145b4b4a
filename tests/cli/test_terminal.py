from medalike.cli import terminal


def test_a_table_too_wide_keeps_each_path_whole_under_its_row(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_PIPED_WIDTH", 40)
    paths = ["/a/long/way/down/to/the/first/image.dcm", "/b/short.dcm"]
    terminal.show_table(
        ["#", "label", "file"], zip("12", ["cyst", "mass"], paths, strict=True), long=["file"]
    )
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines == [["#", "label"], ["1", "cyst"], [paths[0]], ["2", "mass"], [paths[1]]]
