"""Keras 3 on both back ends, with both facades. One process for each back end runs all the cases."""

from pathlib import Path

import pytest
from support.jobs import ROWS, assert_whole_and_different, finish, planned, reports, start

BACK_ENDS = ["tensorflow", "torch"]
every_back_end = pytest.mark.parametrize("back_end", BACK_ENDS)
every_facade = pytest.mark.parametrize("facade", ["to_tf", "to_torch"])


@pytest.fixture(scope="module")
def seen(numbered, tmp_path_factory):
    script = Path(__file__).with_name("jobs") / "keras_fit.py"
    folders = {back_end: tmp_path_factory.mktemp(back_end) for back_end in BACK_ENDS}
    finish(*[start(script, numbered, out, KERAS_BACKEND=back_end) for back_end, out in folders.items()])
    return {back_end: reports(out, 1)[0] for back_end, out in folders.items()}


@every_back_end
@every_facade
def test_fit_starts_at_epoch_0_and_a_second_fit_goes_on(seen, train, back_end, facade):
    case, (first, second, third) = seen[back_end][facade], planned(train, 3)
    assert_whole_and_different(*case["fit"].values())
    assert case["fit"] == {"0": first, "1": second}
    assert case["fit again"] == {"2": third}


@every_back_end
@every_facade
def test_initial_epoch_moves_the_training_data_alone(seen, train, back_end, facade):
    case, (first, second, third) = seen[back_end][facade]["later"], planned(train, 3)
    assert case["initial_epoch"] == {"2": third}
    assert case["endless"] == {"2": first[8:12]}
    assert case["after a pass"] == {"1": third}
    assert case["placed"] == {"2": second}
    assert case["others"] == [[row for batch in epoch for row in batch] for epoch in (second, first)]
    assert "Add .repeat()" in case["part of a pass"]


@every_back_end
@every_facade
def test_keras_own_backup_goes_on_with_the_right_epoch_or_is_refused(seen, train, back_end, facade):
    case, (first, _, third) = seen[back_end][facade]["later"], planned(train, 3)
    assert case["backup"] == case["backup, same object"] == {"2": third}
    assert case["backup, endless"] == {"2": first[8:12]}
    assert "would repeat rows. Call xloader.keras.fit" in case["save_freq"]
    assert "told to start later" in case["backup, placed later"]


@every_back_end
@every_facade
def test_a_state_with_initial_epoch_resumes_mid_epoch_and_keeps_later_epochs_whole(seen, train, back_end, facade):
    first, second, third = planned(train, 3)
    assert seen[back_end][facade]["recipe"] == [
        {"0": first[5:], "1": second, "2": third},
        {"1": second[12:], "2": third},
    ]


@every_back_end
@every_facade
def test_each_fit_of_an_endless_stream_goes_on_from_the_one_before(seen, train, back_end, facade):
    first, second = planned(train)
    fits, stream = seen[back_end][facade]["endless"], first + second
    starts = [stream.index(steps[0]) for steps in fits]
    assert fits == [stream[start : start + 4] for start in starts]
    assert starts == [0, 4, 8]
    assert seen[back_end][facade]["endless take"] == fits


@every_back_end
def test_a_resumed_torch_loader_needs_no_recipe_even_with_one_batch_left(seen, train, back_end):
    first, second = planned(train)
    assert seen[back_end]["resumed loader"] == [{"0": first[step:], "1": second} for step in (5, 12)]


@every_back_end
def test_fit_refuses_a_short_first_pass_that_it_would_take_for_the_length_of_all(seen, back_end):
    assert "first pass has 2 batches and later ones 6" in seen[back_end]["resumed take"]


@every_back_end
@every_facade
def test_a_padded_evaluation_equals_an_unpadded_one(seen, back_end, facade):
    by_hand, plain, padded = seen[back_end][facade]["evaluate"]
    assert [plain["loss"], plain["mse"], padded["mse"]] == pytest.approx([by_hand["mse"]] * 3, rel=1e-5)
    assert padded["mae"] == pytest.approx(plain["mae"], rel=1e-5)
    # Keras divides its own `loss` by all rows, whatever their weights.
    assert padded["loss"] * (7 * 16) / ROWS == pytest.approx(plain["loss"], rel=1e-5)


def test_mirrored_strategy_splits_each_batch_between_two_devices(seen, train):
    def unordered(epochs):
        return [list(map(sorted, epoch)) for epoch in epochs]

    mirrored, expected = seen["tensorflow"]["mirrored"], unordered(planned(train, 3))
    for name in ("unsharded", "sharded", "to_torch"):
        assert_whole_and_different(*mirrored[name].values())
        assert unordered(mirrored[name].values()) == expected[:2]
    assert unordered(mirrored["recipe"].values()) == [expected[1][12:], expected[2]]


@pytest.mark.parametrize(
    ("back_end", "function", "facades"),
    [
        ("torch", "_symbolic_build", ["to_tf", "to_torch"]),
        ("tensorflow", "_symbolic_build", []),
        ("tensorflow", "_maybe_symbolic_build", []),
        ("tensorflow", "_maybe_symbolic_build under a strategy", ["to_tf", "to_torch"]),
        ("tensorflow", "get_tf_dataset", ["to_torch"]),
        ("torch", "get_tf_dataset", []),
        ("tensorflow", "on_epoch_begin", []),
        ("torch", "on_epoch_begin", []),
    ],
)
def test_a_renamed_function_gives_the_right_rows_or_an_error(seen, train, back_end, function, facades):
    first, second = planned(train)
    for facade, outcome in seen[back_end]["renamed"][function].items():
        if facade in facades:
            assert function.split()[0] in outcome and "install keras 3." in outcome
        else:
            assert outcome == {"0": first, "1": second}
