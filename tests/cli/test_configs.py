from mmref.config.loading import load_config


def test_configs_are_listed_with_what_they_are(run):
    listed = dict(line.split(maxsplit=1) for line in run("configs").out.splitlines())
    assert listed["rccf_dla34_refcoco"] == "RCCF as published"
    assert "runtime" not in listed


def test_copied_configs_can_be_inherited_from(run, tmp_path):
    assert run("configs", tmp_path / "copied").status == 0
    mine = tmp_path / "mine.py"
    mine.write_text(
        '_base_ = ["copied/rccf/rccf_tiny_scenes.py"]\nmodel = dict(frame=dict(size=64))'
    )
    config = load_config(str(mine))
    assert (config.model.type, config.model.frame.size) == ("RCCF", 64)


def test_an_edited_copy_is_never_overwritten(run, tmp_path):
    assert run("configs", tmp_path).status == run("configs", tmp_path).status == 0
    edited = tmp_path / "rccf/rccf_tiny_scenes.py"
    edited.write_text("# Mine.")
    assert str(edited) in run("configs", tmp_path).refusal()
    assert edited.read_text() == "# Mine."
