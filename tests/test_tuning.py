"""`utm tune`, and the settings files that it wrote in any release."""

import json

import pytest
import yaml

from utmtrack import InputError, Tracker
from utmtrack.checkpoint.model_file import get_default_config

SMALL_INPUT = ["--backend", "torch", "--set", "INPUT.MIN_SIZE_TEST", "288"]


def test_tuning_repairs_a_bad_setting(sequence, utm, tmp_path):
    def compute_hota(name, *options):
        assert utm("track", sequence, "-o", tmp_path / name, *SMALL_INPUT, *options)[0] == 0
        return json.loads(utm("eval", sequence, tmp_path / name, "--json")[1])["walk"]["HOTA"]

    detections = sequence / "det/det.txt"
    detections.write_text(detections.read_text().replace(",0.9\n", ",0.55\n"))
    bad, path = ["--set", "TRACKER.MIN_DETECTOR_SCORE", "0.6"], tmp_path / "tuned.yaml"
    assert utm("tune", sequence, "-o", path, "--trials", 4, *SMALL_INPUT, *bad)[0] == 0
    assert yaml.safe_load(path.read_text())["TRACKER"]["MIN_DETECTOR_SCORE"] < 0.55
    assert compute_hota("tuned", "--config", path) > compute_hota("bad", *bad) + 50


def test_removed_keys_in_a_file_are_ignored_with_one_warning(sequence, utm, tmp_path):
    settings = {
        "MODEL": {"MATCHER": {"THRESHOLD": 0.3}},
        "TRACKER": {"START_ODDS": 1.5, "LOST_SECONDS": 2.0},
    }
    (path := tmp_path / "tuned.yaml").write_text(yaml.safe_dump(settings))
    status, _, messages = utm("track", sequence, "-o", tmp_path, "--config", path, *SMALL_INPUT)
    assert status == 0 and messages.count("TRACKER.START_ODDS") == 1
    assert "run `utm tune` again" in messages and "LOST_SECONDS" not in messages


def test_removed_key_in_options_is_an_error_with_the_upgrade_step():
    with pytest.raises(InputError, match=r"TRACKER\.START_ODDS.*run `utm tune` again"):
        Tracker(options=["TRACKER.START_ODDS", 1.0])


def test_tracker_has_at_most_20_keys():
    assert len(set(get_default_config().TRACKER) - {"DMAN", "OFFLINE"}) <= 20
