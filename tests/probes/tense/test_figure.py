"""A figure shows every result that it is given, and tells them apart."""

import pytest

from hyperbolic.probes import InputError, tense


def estimate(name, value):
    return {name: value, f"{name}_low": value - 0.1, f"{name}_high": value + 0.1}


def entry(name="model", probe="logistic", layer=3, is_sound=True):
    bins = [{"value": value} | estimate("rise", 0.3 * value) for value in (0, 1)]
    identity = {"name": name, "probe": probe, "layer": layer, "pooling": "mean"}
    verdict = {"is_sound": is_sound, "warnings": [], "distractors": {"conflicts": bins}}
    return identity | verdict | estimate("balanced_accuracy", 0.8)


def study(*entries, language="English"):
    return {"config": {"language": language, "note": None}, "summary": list(entries)}


def test_models_whose_folders_have_one_name_get_a_panel_each():
    both = study(entry("a/checkpoint"), entry("b/checkpoint"), entry("c/other"))
    names = [axes.get_title().split("\n")[0] for axes in tense.draw_figure([both]).axes]
    assert names == ["a/checkpoint", "b/checkpoint", "other"]
    assert "b/checkpoint" in tense.draw_layers([both]).axes[2].get_title("left")


def test_studies_of_one_language_are_numbered():
    studies = [study(entry()), study(entry(), language="French"), study(entry())]
    titles = ["English, study 1", "French", "English, study 3"]
    assert [text.get_text() for text in tense.draw_figure(studies).legends[0].texts] == titles
    assert [axes.get_title("left") for axes in tense.draw_layers(studies).axes[::2]] == titles


def test_a_panel_that_no_study_fills_says_so():
    figure = tense.draw_figure([study(entry("a"), entry("b", "poincare"))])
    notes = [[text.get_text() for text in axes.texts] for axes in figure.axes]
    assert notes == [[], ["not run"], ["not run"], []]


@pytest.mark.parametrize("draw", [tense.draw_figure, tense.draw_layers])
def test_the_axis_counts_points_even_if_no_probe_is_sound(draw):
    assert draw([study(entry(is_sound=False))]).axes[-1].get_ylim() == (-1, 1)


@pytest.mark.parametrize(
    "others", [[], [entry(layer=2, is_sound=False), entry(layer=4, is_sound=False)]]
)
def test_a_lone_layer_has_its_interval_and_whole_ticks(others):
    rises = tense.draw_layers([study(entry(), *others)]).axes[1]
    (bar,) = rises.collections[-1].get_segments()
    assert bar.ravel().tolist() == pytest.approx([3, 20, 3, 40])
    left, right = rises.get_xlim()
    assert all(tick == round(tick) for tick in rises.get_xticks() if left <= tick <= right)


@pytest.mark.parametrize("studies", [study(entry()), ["runs/en"], []])
def test_anything_but_a_list_of_results_is_refused(studies):
    with pytest.raises(InputError, match="give a list with each study's results"):
        tense.draw_figure(studies)
