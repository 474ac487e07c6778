import argparse
import re

import pytest

from experiments import configs
from experiments._config.flags import SHIPPED, load_config
from experiments._run.command import workdir_of
from fovjax.errors import InputError
from tests import docs


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_configs_are_valid(name):
    assert load_config(name).models


@pytest.mark.parametrize(
    "text", ['("seq2seq","knn")', "(seq2seq,knn)", "seq2seq,knn", "['seq2seq', 'knn',]"]
)
def test_tuples_as_shells_pass_them(text):
    assert load_config("table1", [f"--config.models={text}"]).models == ("seq2seq", "knn")


def test_values_get_their_keys_types():
    flags = ["--config.sweep.seeds", "7", "--config.data.raw_dir=2024", "--config.eval.alphas=2,1"]
    config = load_config("table1", flags)
    assert (config.sweep.seeds, config.eval.alphas) == ((7,), (1.0, 2.0))
    assert config.data.raw_dir.name == "2024"


def test_train_steps_overrides_every_model():
    flags = ["--config.per_model.seq2seq.steps=9", "--config.per_model.seq2seq.width=5"]
    assert load_config("table1", flags).recipe("seq2seq").steps == 9
    config = load_config("table1", [*flags, "--config.train.steps=3"])
    assert config.recipe("seq2seq").steps == config.recipe("ame_hidden").steps == 3
    assert config.arguments("seq2seq") == {"width": 5, "depth": 1}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.sweep.seed=1", "nearest is 'sweep.seeds'"),
        ("--config.per_model.seq2seq.widht=1", "nearest is 'per_model.seq2seq.width'"),
        ("--config.models=ame_locaton", "nearest is 'ame_location'"),
        ("--config.eval.test_sets=shangai", "nearest is 'shanghai'"),
        ("--wrokdir=x", "nearest is '--workdir'"),
        ("--config.models=()", "at least one"),
        ("--config.sweep.seeds=(1,1)", "none twice"),
        ("--config.sweep.seeds=x", "sweep.seeds = 'x'"),
        ("--config.sweep.horizons=11", "less than or equal to 10"),
        ("--config.sweep.learning_rates=nan", "sweep.learning_rates"),
        ("--config.train.steps=0", "greater than 0"),
        ("--config.per_model.seq2seq.width=0", "greater than 0"),
        ("--config.models=nowhere.at_all:Net", "cannot be imported"),
        ("--config.models=pathlib:Path", "subclass of fovjax.Model"),
        ("--config.data.train_set=shanghai+tsingua", "nearest is 'tsinghua'"),
        ("--config.data.tables.preset=unreal", "data.tables.preset"),
        ("--config.init_from=nowhere", "not an export"),
        ("--config.train.steps", "needs a value"),
    ],
)
def test_a_bad_flag_is_named(flag, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config("table1", [flag])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("tabel1", "nearest is 'table1'"),
        ("no.py", "does not exist"),
        ("table1:x", "no variants"),
        ("table2:smal", "nearest is 'small'"),
    ],
)
def test_a_bad_config_is_named(source, message):
    with pytest.raises(InputError, match=message):
        load_config(source)


def test_a_fault_among_several_keys_names_their_group():
    with pytest.raises(InputError, match=r"key per_model\.ame_hidden: batch must be a multiple"):
        load_config("table1", ["--config.per_model.ame_hidden.batch=3"])


def test_the_manual_has_the_defaults():
    page = (docs.ROOT / "docs/configs.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|[^|]*under `([\w.<>]+)` \|(.*)\|$", page, re.M)
    flags = [
        f"--config.{group.replace('<name>', 'seq2seq')}{setting}"
        for group, cell in rows
        for setting in re.findall(r"`(\w+=[^`]+)`", cell)
    ]
    assert len(flags) == 29
    assert load_config(configs.defaults(), flags) == load_config(configs.defaults())


def test_a_config_file(tmp_path):
    def load(line):
        (tmp_path / "mine.py").write_text(
            "from experiments.configs import table1\n"
            f"def get_config():\n    config = table1.get_config()\n    {line}\n    return config\n"
        )
        return load_config(str(tmp_path / "mine.py"))

    assert load("config.sweep.seeds = [4, 5]").sweep.seeds == (4, 5)
    with pytest.raises(InputError, match=r"nearest is 'sweep\.seeds'"):
        load("config.sweep.seed = 4")
    with pytest.raises(InputError, match="ZeroDivisionError"):
        load("1 / 0")


def test_a_flag_is_not_taken_for_a_value():
    with pytest.raises(InputError, match="needs a value"):
        load_config("table1", ["--config.data.raw_dir", "--config.train.steps=3"])


def test_a_name_that_is_close_to_none_gets_the_choices():
    with pytest.raises(
        InputError, match=r"'transformer'. The choices are 'ame_hidden', .*'table2'"
    ):
        load_config("table1", ["--config.models=transformer"])


@pytest.mark.parametrize(
    ("config", "folder"), [("table2:small", "table2_small"), ("a/my.pytorch.py:b", "my.pytorch_b")]
)
def test_the_default_workdir_is_named_after_the_config(config, folder):
    workdir = workdir_of(argparse.Namespace(config=config, workdir=None))
    assert workdir.path.parts == ("runs", folder)
