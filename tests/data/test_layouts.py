import base64
import json

import numpy as np
import pytest

import gatepool
from gatepool import GatepoolError
from gatepool.data.dataset import Dataset
from tests.support import image_bytes, loader_for, read_whole, write_video

FEATURES = np.arange(3 * 2 * 4, dtype="f4").reshape(3, 2, 4)
CORNERS = np.array([[0, 0, 50, 20], [25, 10, 100, 40]], "f4")
SHARES = [[0, 0, 0.5, 0.5, 0.25], [0.25, 0.25, 1, 1, 0.5625]]


def packed(source, out, **options):
    """Each split's keys, with their captions and labels."""
    manifest, found = gatepool.pack(source, out, workers=1, **options), {}
    for name in manifest.splits:
        split = Dataset(out).stored(name)
        labels = [[manifest.classes.names[n] for n in own if n >= 0] for own in split.index.labels(split.rows)]
        rows = zip(split.index.keys.to_pylist(), split.index.texts("caption", split.rows), labels, strict=True)
        found[name] = {key: captions + own for key, captions, own in rows}
    return found


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def karpathy():
    return {
        "images": [
            {"filename": f"{n}.jpg", "imgid": 2 - n, "cocoid": 70 + n, "split": split, "sentences": [{"raw": f"N{n}"}]}
            for n, split in enumerate(["restval", "train", "test"])
        ]
    }


def test_coco_joins_captions_and_every_instance(tmp_path):
    images = [{"id": 9 * n, "file_name": f"{n}.jpg"} for n in range(2)]
    for image in images:
        write(tmp_path / "val2017" / image["file_name"], image_bytes("red"))
    captions = [{"image_id": 9, "caption": "B\n"}, {"image_id": 0, "caption": "A"}, {"image_id": 9, "caption": "C"}]
    instances = [{"image_id": 9, "category_id": number} for number in (90, 1, 1)]
    categories = [{"id": 1, "name": "person"}, {"id": 90, "name": "hair drier"}]
    write(tmp_path / "annotations/captions_val2017.json", {"images": images, "annotations": captions})
    file = write(
        tmp_path / "annotations/instances_val2017.json",
        {"images": images, "annotations": instances, "categories": categories},
    )
    expected = {"0.jpg": ["A"], "1.jpg": ["B", "C", "hair drier", "person"]}
    assert packed(tmp_path, tmp_path / "a") == {"val": expected}
    assert packed(file, tmp_path / "b", split="train") == {"train": expected}


def test_karpathy_joins_bottom_up_regions_by_id(tmp_path):
    lines = [
        b"\t".join([b"%d\t100\t40\t2" % (70 + n), *(base64.b64encode(x.tobytes()) for x in (CORNERS, FEATURES[n]))])
        for n in (2, 0, 1)
    ]
    regions = write(tmp_path / "elsewhere/boxes.tsv", b"\r\n".join(lines))
    found = packed(write(tmp_path / "json/dataset_coco.json", karpathy()), tmp_path / "a", media=regions)
    assert found == {"train": {"0.jpg": ["N0"], "1.jpg": ["N1"]}, "test": {"2.jpg": ["N2"]}}
    inputs = read_whole(loader_for(tmp_path / "a", "test")).inputs
    assert (inputs["image"].values[0].tolist(), inputs["boxes"].values[0].tolist()) == (FEATURES[2].tolist(), SHARES)
    assert sorted(packed(regions, tmp_path / "b")["train"]) == ["70", "71", "72"]


def test_paddlemm_is_indexed_by_imgid(tmp_path):
    write(tmp_path / "p/dataset_coco.json", karpathy())
    np.save(tmp_path / "p/img_feat.npy", FEATURES)
    np.save(tmp_path / "p/img_box.npy", np.tile(np.hstack([[[40, 100]] * 2, CORNERS]), (3, 1, 1)))
    np.save(tmp_path / "p/labels.npy", np.eye(3))
    assert packed(tmp_path / "p", tmp_path / "a")["test"] == {"2.jpg": ["N2", "0"]}
    inputs = read_whole(loader_for(tmp_path / "a", "test")).inputs
    assert (inputs["image"].values[0].tolist(), inputs["boxes"].values[0].tolist()) == (FEATURES[0].tolist(), SHARES)


def test_scans_rows_may_be_repeated_and_keep_their_order(tmp_path):
    for split, repeats in (("train", 1), ("dev", 5)):
        write(tmp_path / f"s/{split}_caps.txt", "".join(f"c\u2028{n}\n" for n in range(15)))
        np.save(tmp_path / f"s/{split}_ims.npy", FEATURES.repeat(repeats, 0))
    assert packed(tmp_path / "s", tmp_path / "a")["val"]["dev-1"] == [f"c\u2028{n}" for n in range(5, 10)]
    assert read_whole(loader_for(tmp_path / "a", "val")).inputs["image"].values.tolist() == FEATURES.tolist()
    write(tmp_path / "s/dev_caps.txt", "c\n" * 14)
    with pytest.raises(GatepoolError, match="14 lines for 15 rows"):
        gatepool.pack(tmp_path / "s", tmp_path / "b")


def test_flickr_takes_its_splits_from_the_lists(tmp_path):
    write(
        tmp_path / "f/Flickr8k.token.txt",
        "\ufeffa.jpg#0\tOne #1\r\na.jpg#1\tTwo\r\nb.jpg#0\tThree\r\nc.jpg.1#0\tStray\r\n",
    )
    write(tmp_path / "f/Flickr_8k.trainImages.txt", "a.jpg\n\n")
    write(tmp_path / "f/val.txt", "b")
    write(tmp_path / "f/images/a.jpg", image_bytes("red"))
    with pytest.raises(GatepoolError, match=r"b\.jpg: no such file"):
        gatepool.pack(tmp_path / "f", tmp_path / "a")
    write(tmp_path / "f/images/b.jpg", image_bytes("red"))
    assert packed(tmp_path / "f", tmp_path / "a") == {
        "train": {"a.jpg": ["One #1", "Two"]},
        "val": {"b.jpg": ["Three"]},
    }


def test_msvd_keeps_the_english_rows_of_the_clips_that_exist(tmp_path):
    rows = [
        '-a_b,1.0,5,7,clean,9,English,"A man, cooking"',
        "-a_b,1,5,7,clean,9,Hindi,x",
        "-a_b,1,5,7,clean,9,English,",
    ]
    rows += ["c,2,3,7,clean,9,English,Rain", "gone,2,3,7,clean,9,English,Lost"]
    header = "VideoID,Start,End,WorkerID,Source,AnnotationTime,Language,Description"
    table = write(tmp_path / "m/video_corpus.csv", "\n".join([header, *rows]))
    write(tmp_path / "m/youtube_mapping.txt", "-a_b_1_5 vid1200\nc_2_3 vid1301\n")
    for name in ("-a_b_1_5", "vid1301"):
        write_video(tmp_path / "m" / f"{name}.avi", frames=3, codec="mpeg4")
    assert packed(table, tmp_path / "a") == {"train": {"-a_b_1_5": ["A man, cooking"]}, "test": {"c_2_3": ["Rain"]}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "bad JSON"),
        ([1], "neither COCO's JSON nor"),
        ({"images": [{"id": 1}]}, "lacks 'file_name'"),
        (karpathy(), "--media"),
    ],
)
def test_other_json_is_named(content, message, tmp_path):
    with pytest.raises(GatepoolError, match=message):
        gatepool.pack(write(tmp_path / "x.json", content), tmp_path / "data")


def coco(folder, names, year=2017):
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    captions = [{"image_id": number, "caption": name} for number, name in enumerate(names)]
    return write(folder / f"annotations/captions_train{year}.json", {"images": images, "annotations": captions})


def test_a_namesake_never_stands_in_for_a_missing_picture(tmp_path):
    for name in ("a/0.jpg", "b/0.jpg", "a/2.jpg", "a/x.png", "b/9.jpg"):
        write(tmp_path / "c" / name, image_bytes("red"))
    file = coco(tmp_path / "c", ["a/0.jpg", "b/0.jpg", "a/gone.jpg", "a/x.jpg", "a/9.jpg"])
    assert packed(file, tmp_path / "out", skip_bad=True) == {"train": {"a/0.jpg": ["a/0.jpg"], "b/0.jpg": ["b/0.jpg"]}}
    coco(tmp_path / "c", ["a/0.jpg"], 2014)
    with pytest.raises(GatepoolError, match="files of one year"):
        gatepool.pack(tmp_path / "c", tmp_path / "both")


def test_other_json_beside_class_folders_is_no_layout(tmp_path):
    for name in ("cat/a.jpg", "dog/b.jpg", "dataset_info.json"):
        write(tmp_path / "c" / name, image_bytes("red") if name.endswith("jpg") else "{}")
    assert packed(tmp_path / "c", tmp_path / "out") == {"train": {"cat/a.jpg": ["cat"], "dog/b.jpg": ["dog"]}}
