"""A bug in the user's own code shows its traceback. A mistake in a config is one message."""

import traceback

import pytest
from mmdet.registry import HOOKS, MODELS, TRANSFORMS
from mmengine.hooks import Hook

from .parts import pipeline


@MODELS.register_module()
@TRANSFORMS.register_module()
@HOOKS.register_module()
class BuggyPart(Hook):
    def __init__(self, inner=None, **options):
        if inner:
            MODELS.build(inner)
        int("the bug")


@HOOKS.register_module()
class BuggyHook(Hook):
    def before_train(self, runner):
        len(0)  # the bug


@TRANSFORMS.register_module()
class ReadsNoFile:
    def __call__(self, sample):
        open("the bug")  # noqa: PTH123, SIM115


@pytest.mark.parametrize(
    "extra",
    [
        "model['head'] = dict(_delete_=True, type='BuggyPart')",
        pipeline({"type": "BuggyPart"}),
        pipeline({"type": "ReadsNoFile"}),
        "custom_hooks += [dict(type='BuggyPart')]",
        "custom_hooks += [dict(type='BuggyHook')]",
        "size = int('the bug')",
    ],
)
def test_a_bug_in_a_part_or_a_config_shows_its_line(train, extra):
    with pytest.raises((ValueError, TypeError, OSError)) as caught:
        train("run", extra=extra)
    assert "the bug" in traceback.extract_tb(caught.tb)[-1].line


@pytest.mark.parametrize("source", ["import no_such_module", "def broken(:", "1 / 0"])
def test_a_bug_in_a_plug_in_shows_its_file(train, tmp_path, monkeypatch, source):
    (tmp_path / "buggy_plug_in.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    imported = "custom_imports = dict(imports=['buggy_plug_in'])"
    for arguments, extra in ((["--plugin", "buggy_plug_in"], ""), ([], imported)):
        with pytest.raises((ImportError, SyntaxError, ZeroDivisionError)) as caught:
            train("run", *arguments, extra=extra)
        assert 'buggy_plug_in.py", line 1' in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("model['head'] = dict(type='NoSuchHead')", "NoSuchHead"),
        ("model['head'] = dict(_delete_=True, type='BuggyPart', inner=dict(type='Nil'))", "Nil"),
        ("custom_hooks += [dict(type='Watcher', stop=1)]", "'stop'"),
        ("optim_wrapper = dict(optimizer=dict(lr=-1))", "learning rate"),
        ("param_scheduler = [dict(type='StepLR')]", "step_size"),
        ("custom_imports = dict(imports=['no_such_module'])", "custom modules"),
        ("size = (", "never closed"),
    ],
)
def test_a_wrong_name_or_argument_is_one_message(train, extra, cause):
    assert cause in train("run", extra=extra).refusal()
