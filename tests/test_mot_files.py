import zipfile

import numpy as np
import pytest

from utmtrack import InputError
from utmtrack.io.ground_truth import read_ground_truth
from utmtrack.io.mot_format import check_tracks, read_table
from utmtrack.io.sequence import Sequence

CLEAN = "1,1,10.5,20,30,40,1\n1,2,-5,20,30,40,1\n2,1,11,20,30,40,1\n"
HEADER = "Frame,ID,bb_left,bb_top,bb_width,bb_height,conf\n"


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "rows.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "rows.txt"

    return write


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace(",", separator) for separator in (",", " ", "\t", ";", ", ", "   ", "|")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",\n", "\n,,,,,,\n")),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",1\n", "\n"),
        CLEAN.replace("\n", ",-1,-1,-1\n"),
        CLEAN.replace("\n2,", "\n2.0e+00,"),
        CLEAN.replace("10.5", '"10.5"'),
        "\ufeff" + CLEAN,
        HEADER + CLEAN,
        HEADER.replace("\n", ",note\n") + CLEAN.replace("\n", ",checked\n"),
        "id,frame,w,h,x,y\n1,1,30,40,10.5,20\n2,1,30,40,-5,20\n1,2,30,40,11,20\n",
        "Bild;Nr;Links;Oben;Breite;Höhe;Wert\n" + CLEAN.replace(",", ";"),
        HEADER.replace("\n", ",x,y,z\n") + CLEAN.replace("\n", ",-1,-1,-1\n"),
        "frame,id,x,y,w,h\n" + CLEAN,
        "id,frame,w,h,x,y\n,,px,px,px,px\n1,1,30,40,10.5,20\n2,1,30,40,-5,20\n1,2,30,40,11,20\n",
        "Tracks of 3 January\n\n" + HEADER + CLEAN,
        "2,1,11,20,30,40,1\n1,1,10.5,20,30,40,1\n1,2,-5,20,30,40,1",
    ],
)
def test_text_variants_equal_the_clean_file(write, text):
    expected = [[1, 1, 10.5, 20, 30, 40, 1], [1, 2, -5, 20, 30, 40, 1], [2, 1, 11, 20, 30, 40, 1]]
    assert read_table(write(text)).values[:, :7].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n0,1,1,1,1,1\n", "line 2: frames are numbered from 1"),
        ("1.5,1,1,1,1,1\n", "line 1: the frame number is not a whole"),
        ("nan,1,1,1,1,1\n1,1,1,1,1,1\n", "line 1: frame numbers"),
        ("x,1,1,1,1,1\n1,1,1,1,1,1\n", "line 1: expected 6 numbers"),
        (CLEAN + "3,1,1,1\n", "line 4: expected 7 numbers"),
        (CLEAN + "3,1,a,1,1,1,1\n", "line 4: expected 7 numbers"),
        (CLEAN + "1,2,9,9,9,9,1\n", "line 4: this id is already in this frame"),
        (CLEAN + "3,2,nan,9,9,9,1\n", "line 4: a value is not a finite"),
        ("frame,x1,y1,x2,y2\n1,a,b,c,d\n2,1,1,2,2\n", "invalid first row '1,a"),
        ("1,1,1,1\n", "4 columns"),
        ("frame,id,x1,y1,x2,z\n1,1,1,1,2,2\n", "expected a header that names the frame"),
        ("time,id,x1,y1,x2,y2\n1,1,1,1,2,2\n", "expected a header that names the frame"),
        ("frame,id,x,y,w,h\n1,1,1,1,2,2\n2,1,1,055,1,2,2\n", "line 3: expected at most 6"),
        ("frame,x1,y1,x2,y2\n1,1,1,2,2\n1,3,3,4,4\n", "line 3: expected a track id"),
        ("frame,x,y,w,h,class\n1,1,1,2,2,car\n2,3,3,4,4,\n", "line 3: the class is empty"),
        ("frame,x,y,w,h,class\n1,1,1,2,2,0.5\n", "line 2: expected a class name"),
        ('1,1,1,1,2,2\n2,1,"1,055",1,2,2\n', "line 2: expected 6 numbers"),
        ("1;1;1;1;2;2\n2;1;1.055;1;2;2\n", "line 2: a point may mark thousands"),
        ("#N/A,1,1,1,2,2\n2,1,1,1,2,2\n", "line 1: expected 6 numbers"),
        ("Dear reader\n", "no row of the form"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_files_raise_with_line_and_cause(write, text, message):
    with pytest.raises(InputError, match=rf"rows\.txt.*{message}"):
        check_tracks(read_table(write(text)))


@pytest.mark.parametrize("text", ["", "\n\n", HEADER])
def test_a_file_may_have_no_rows(write, text):
    assert len(read_table(write(text))) == 0


@pytest.mark.parametrize("tail", ["-1,-1,-1", "2,7.25,0", "-1,-1"])
def test_ground_truth_without_classes_is_all_people(write, tail):
    ground_truth = read_ground_truth(write(f"1,1,0,0,9,9,-1,{tail}\n1,2,0,0,9,9,0,{tail}\n"))
    assert ground_truth.classes.tolist() == [0, -1]
    assert np.all(ground_truth.visibility == 1) and not ground_truth.is_distractor.any()


def test_images_are_in_number_order_and_other_files_are_ignored(tmp_path):
    for name in ("10.JPG", "2.png", "1.jpg", "Thumbs.db", "._1.jpg"):
        (tmp_path / name).touch()
    assert [path.name for path in Sequence(tmp_path).images] == ["1.jpg", "2.png", "10.JPG"]


def test_frame_rate_is_read_or_its_assumption_is_stated(tmp_path, caplog):
    assert Sequence(tmp_path).fps == 30 and "assuming 30 fps" in caplog.text
    (tmp_path / "seqinfo.ini").write_text("\ufeff[sequence]\r\n  FrameRate = 12.5 ; PAL\r\n")
    assert Sequence(tmp_path).fps == 12.5
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nframeRate=fast\n")
    with pytest.raises(InputError, match=r"seqinfo\.ini: framerate is 'fast'"):
        _ = Sequence(tmp_path).fps


LAYOUTS = [
    ("x y w h", [10, 20, 30, 40]),
    ("bb_left bb_top bb_width bb_height", [10, 20, 30, 40]),
    ("x1 y1 x2 y2", [10, 20, 40, 60]),
    ("x0 y0 x1 y1", [10, 20, 40, 60]),
    ("x_min y_min x_max y_max", [10, 20, 40, 60]),
    ("Left(px) Top(px) Right(px) Bottom(px)", [10, 20, 40, 60]),
    ("cx cy w h", [25, 40, 30, 40]),
    ("x_center y_center width height", [25, 40, 30, 40]),
    ("centreX centreY box_width box_height", [25, 40, 30, 40]),
]


@pytest.mark.parametrize(("names", "box"), LAYOUTS)
def test_columns_are_read_by_name_in_any_order(write, names, box):
    rng = np.random.default_rng(0)
    optional = {"track_id": 7, "confidence": 0.5, "label": "car", "time": 0.25, "note": "a|b"}
    for _ in range(20):
        cells = dict(zip(names.split(), box, strict=True), frame=3)
        cells |= {name: value for name, value in optional.items() if rng.random() < 0.6}
        header, delimiter = rng.permutation(list(cells)), rng.choice([",", ";", "\t", " "])
        rows = [header, [str(cells[name]) for name in header]]
        table = read_table(write("\n".join(map(delimiter.join, rows))))
        expected = [3, cells.get("track_id", -1), 10, 20, 30, 40, cells.get("confidence", 1)]
        assert table.values.tolist() == [expected]
        assert table.class_names == (("car",) if "label" in cells else ())


def test_text_ids_quoted_class_names_and_class_numbers(write):
    table = read_table(write('frame,id,class,x,y,w,h\n2,b,"a, b",1,2,3,4\n1,a,7,1,2,3,4\n'))
    assert table.ids.tolist() == [1, 2]
    assert [table.class_names[index] for index in table.classes] == ["7", "a, b"]
    table = read_table(write("frame,id,x,y,w,h,class\n1,1,1,2,3,4,2\n"))
    assert (table.classes.tolist(), table.scores.tolist()) == ([2], [1])


@pytest.mark.parametrize(
    ("header", "tails", "names", "classes"),
    [
        ("flag,class,visibility", ["1,1,1", "0,7,1"], ["person"], [0, -1]),
        ("class", ["0", "20"], ["0", "20"], [0, 1]),
        ("class", ["1", "2"], ["1", "2"], [0, 1]),
        ("class,iscrowd", ["cat,0", "dog,1"], ["cat", "dog"], [0, -1]),
        ("class,score,seen", ["cat,0.9,1", "cat,0.000,0"], ["cat"], [0, 0]),
    ],
)
def test_ground_truth_classes_under_a_header(write, header, tails, names, classes):
    rows = [f"1,{index},5,5,9,9,{tail}" for index, tail in enumerate(tails)]
    ground_truth = read_ground_truth(write("\n".join([f"frame,id,x,y,w,h,{header}", *rows])))
    assert (ground_truth.class_names, ground_truth.classes.tolist()) == (names, classes)


def test_invalid_json_lines_and_archives_raise(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"frame": 1, "tracks": []}\n{"frame": 2, "tra')
    (tmp_path / "b.zip").write_text("text")
    zipfile.ZipFile(tmp_path / "c.zip", "w").close()
    for name, message in [("a.jsonl", "line 2"), ("b.zip", "not a CVAT"), ("c.zip", "gt/gt.txt")]:
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            read_table(tmp_path / name)
