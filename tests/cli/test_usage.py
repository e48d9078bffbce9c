"""What holds for every command."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from support.commands import COMMAND, environment, run, run_json, write_shards

COMMANDS = ["inspect", "head", "check", "convert", "parity", "bench", "index"]


def arguments_for(command, path, tmp_path):
    return [command, path, *([tmp_path / "out", "--to", "parquet"] if command == "convert" else [])]


def test_help_names_every_command_in_80_columns():
    lines = run("--help").stdout.splitlines()
    assert [line.split()[0] for line in lines[lines.index("Commands:") + 1 :]] == COMMANDS
    assert max(map(len, lines)) <= 80
    assert not any(line.endswith("...") for line in lines[1:])


def test_a_mistyped_command_or_option_is_a_usage_error():
    assert "inspct" in run("inspct", ".", status=2).stderr
    assert "--rows" in run("head", ".", "--row", "3", status=2).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_a_mistyped_path_names_the_nearest(command, tmp_path):
    (tmp_path / "digits").mkdir()
    assert "Did you mean 'digits'" in run(*arguments_for(command, tmp_path / "digts", tmp_path), status=2).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_a_cut_file_is_named_with_the_place(command, tmp_path):
    cut = write_shards(tmp_path / "data", "tfrecord")[1]
    cut.write_bytes(cut.read_bytes()[:-5])
    done = run(*arguments_for(command, cut.parent, tmp_path), status=1)
    assert f"{cut}, record 39" in done.stdout + done.stderr
    assert "max_errors" not in done.stdout + done.stderr
    assert not (tmp_path / "out").exists()


def test_messages_name_options_and_not_arguments(tmp_path):
    for split in ("train", "test"):
        write_shards(tmp_path / "data" / split, "parquet", 1)
    assert "--split train" in run(*arguments_for("convert", tmp_path / "data", tmp_path), status=2).stderr
    assert "--columns names 'lable'" in run("head", tmp_path / "data", "-c", "id,lable", status=2).stderr


def test_columns_may_come_on_lines(tmp_path):
    write_shards(tmp_path / "data", "parquet", 1)
    assert run_json("head", tmp_path / "data", "-c", "label\nid,x\n")["columns"] == ["label", "id", "x"]


def test_an_output_that_cannot_be_written_is_refused_first(tmp_path):
    assert "'DST'" in run("convert", tmp_path, "--to", "parquet", status=2).stderr
    assert "folder that exists" in run("head", tmp_path, "--images", tmp_path / "no" / "a.png", status=2).stderr


def test_a_terminal_gets_whole_words_and_paths_and_a_pipe_one_line(tmp_path):
    paths = write_shards(tmp_path / ("long-name-" * 9), "tfrecord")
    paths[1].unlink()
    [line] = run("head", paths[0].parent, status=1).stderr.splitlines()
    screen, terminal = pty.openpty()
    subprocess.run([*COMMAND, "head", paths[0].parent], stderr=terminal, env=environment())
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as stream, suppress(OSError):  # Linux ends a terminal with an error.
        while part := stream.read(4096):
            shown += part
    text = re.sub(r"\x1b\[[\d;]*m", "", shown.decode())
    assert text.split() == line.split()
    assert [row.strip() for row in text.splitlines() if len(row) > 80] == [str(paths[1])]


def without(framework, code, *arguments):
    command = [sys.executable, "-c", f"import sys; sys.modules[{framework!r}] = None\n{code}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment())


def test_with_one_framework_the_printed_code_runs_and_parity_is_no_finding(tmp_path):
    [path] = write_shards(tmp_path / "data", "parquet", 1)
    main = "from xloader.cli import main; main()"
    printed = without("tensorflow", main, "inspect", path).stdout
    assert "# for features, labels in dataset.to_tf(" in printed
    pasted = without("tensorflow", printed[printed.index("import xloader") :] + "print(len(labels))")
    assert pasted.stdout == "8\n", pasted.stderr
    refused = without("torch", main, "parity", path)
    assert (refused.returncode, "xloader[torch]" in refused.stderr) == (2, True)


def test_no_framework_is_imported():
    code = "import sys, xloader.cli; assert not {'torch', 'tensorflow', 'PIL'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, env=environment())
