import os
import random
from pathlib import Path

import pytest

from collate_core.jobs.inputs.annotate import side_files
from collate_core.sources.lists.classes import read_classes
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.options import InputOptions
from collate_core.spec.sequences import Skipped
from listings import annotated, column, listing_of

CLIPS = ("a b/é, 1.mp4", "c.mp4")


def write(text, name="list.txt"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name


@pytest.mark.parametrize(
    "text",
    [
        "c.mp4 7\na b/é, 1.mp4 3\n",
        "\ufeffc.mp4   7 \r\n\r\n./a b/é, 1.mp4 3",
        "c.mp4\t7\na b\\e\u0301, 1.mp4\t3\n",
        'c.mp4 7\n"a b/é, 1.mp4" 3\n',
        "c 7\na b/é, 1 3\n",
        "# made by hand\npath label\nc.mp4 7\na b/é, 1.mp4 3\n",
        "label path\n7 c.mp4\n3 a b/é, 1.mp4\n",
        'c.mp4,7\n"a b/é, 1.mp4", 3\n',
        'My clips,\n,\n Label ,PATH\n7,c.mp4\n3,"a b/é, 1.mp4"\n,\n',
        "sep=;\nfilename;label;\nc.mp4;7;\na b/é, 1.mp4;3;\n",
        ',path,label\n0,c.mp4,7\n1,"a b/é, 1.mp4",3\n',
        '{"path": "c.mp4", "label": 7}\n\n{"id": "a b/é, 1.mp4", "label": "3"}\n',
    ],
)
def test_every_spelling_of_a_list_gives_its_order_and_labels(text):
    listing = annotated(listing_of(*CLIPS), list=write(text))
    assert column(listing, "id", "label", "columns") == [("c.mp4", 7, {}), (CLIPS[0], 3, {})]


def test_a_spaced_list_needs_no_label_and_takes_one_with_spaces():
    assert column(annotated(listing_of("a b.mp4", "c, d.mp4"), list=write("c, d.mp4\na b.mp4\n")), "id") == [
        "c, d.mp4",
        "a b.mp4",
    ]
    assert annotated(listing_of("a b.mp4"), list=write("a b.mp4 playing guitar\n")).classes == {"playing guitar": 0}


def test_more_than_two_columns_need_their_names():
    listing, file = listing_of("my run/v1"), write("my run/v1 150 4\n")
    with pytest.raises(CollateError, match="--columns"):
        annotated(listing, list=file)
    assert column(annotated(listing, list=file, columns="path,frames,label"), "frames", "label") == [("150", 4)]


def test_a_kinetics_table_finds_its_clips_by_video_id():
    listing = listing_of("k/zumba/-aB_c_000010_000020.mp4", "k/air drumming/xyz.mp4")
    rows = "label,youtube_id,time_start,time_end,split\nzumba,-aB_c,10,20,train\nair drumming,xyz,0,10,val\n"
    assert column(annotated(listing, list=write(rows)), "label", "class", "split", "time_end") == [
        (1, "zumba", "train", "20"),
        (0, "air drumming", "val", "10"),
    ]


def test_clips_of_one_kinetics_video_are_told_apart_by_their_times():
    rows = write("label,youtube_id,time_start,time_end\n1,abc,30,40\n0,abc,10,20\n")
    early, late = "abc_000010_000020.mp4", "abc_000030_000040.mp4"
    assert column(annotated(listing_of(early, late), list=rows), "id", "label") == [(late, 1), (early, 0)]
    with pytest.raises(CollateError, match="line 2 names abc, which is not among the inputs"):
        annotated(listing_of(early), list=rows)


def test_an_end_beside_a_start_does_not_cut_on_its_own():
    with pytest.raises(CollateError, match="has Start and end, which look like a range"):
        annotated(listing_of("a.mp4"), list=write("path,Start,End\na.mp4,1,2\n"))


def test_a_header_with_names_of_its_own_is_never_a_line_of_the_list():
    rows = write("clip,target\na.mp4,7\nb.mp4,3\n")
    with pytest.raises(CollateError, match="the header clip,target names no path"):
        annotated(listing_of("a.mp4", "b.mp4"), list=rows)
    listing = annotated(listing_of("a.mp4", "b.mp4"), list=rows, columns="path,label")
    assert column(listing, "id", "label") == [("a.mp4", 7), ("b.mp4", 3)]


def test_ucf_lists_keep_the_numbers_of_their_class_file():
    listing = listing_of("UCF/Apply/v_1.avi", "UCF/Archery/v_2.avi", "UCF/Archery/v_3.avi")
    train = write("Apply/v_1.avi 1\r\nArchery/v_2.avi 2\r\n", "lists/train.txt")
    flags = {
        "list": {"train": train, "test": write("Archery/v_3.avi\r\n", "lists/test.txt")},
        "classes": write("1 Apply\r\n2 Archery\r\n", "lists/classInd.txt"),
    }
    assert column(annotated(listing, **flags | {"list": train}), "label", "class") == [(1, "Apply"), (2, "Archery")]
    with pytest.raises(CollateError, match=r"(?s)v_3.avi has no label.*--label-from parent"):
        annotated(listing, **flags)
    assert column(annotated(listing, **flags, label_from="parent"), "label") == [1, 2, 2]


def test_the_corpus_lists_are_read(corpus):
    labels = corpus / "labels"
    twice = annotated(listing_of("test.mp4"), list=labels / "mmaction_video_test_list.txt")
    assert column(twice, "id", "label") == [("test.mp4", 0)] * 2
    folders = listing_of("sequence_1", "sequence_2", steps=2, names=("00000000.png", "00000001.png"))
    by_frame = annotated(folders, list=labels / "mmagic_ann2.txt")
    assert column(by_frame, "id", "begin", "end") == [("sequence_1", 0, 2), ("sequence_2", 0, 1)]
    classes = read_classes(str(labels / "ucf101_label_map.txt"))
    assert (len(classes), classes["ApplyEyeMakeup"], classes["YoYo"]) == (101, 0, 100)


def test_lines_that_name_frames_join_into_runs():
    listing = listing_of("clip", steps=5, names=tuple(f"{n}.png" for n in range(5)))
    file = write("clip/4.png\nclip/0.png\nclip/1.png\nclip/3.png\n")
    assert column(annotated(listing, list=file), "begin", "end") == [(0, 2), (3, 5)]


def test_a_line_names_one_or_all_sequences_of_an_array():
    listing = listing_of("a.npy#0", "a.npy#1", "b.npy#0", "b.npy#1")
    assert column(annotated(listing, list=write("b.npy#1\na.npy\n")), "id") == ["b.npy#1", "a.npy#0", "a.npy#1"]


def test_columns_cannot_clobber_the_fields_of_a_sequence():
    file = write("path,id,steps,class,label,begin,end\nc.mp4,7,8,big,cat,10,\nc.mp4,9,8,cat,cat,,20.0\n")
    first, second = annotated(listing_of("c.mp4"), list=file).sequences
    assert (first.id, first.steps, first.begin, first.end, second.begin, second.end) == ("c.mp4", 100, 10, 100, 0, 20)
    assert first.columns == {"list_id": "7", "list_steps": "8", "class": "cat", "list_class": "big"}


@pytest.mark.parametrize(
    "text, cause",
    [
        ("c.mp4\nd.mp4\n", "line 2 names d.mp4"),
        ("x.mp4\n", "could be a/x.mp4 or b/x.mp4"),
        ("path,end\nc.mp4,101\n", "line 2 has begin 0 and end 101"),
        ("path,begin,end\nc.mp4,5,5\n", "line 2 has begin 5 and end 5"),
        ("path,begin\nc.mp4,1.5\n", "line 2 has begin '1.5'"),
        ("path,label\nc.mp4,1\na/x.mp4,\n", "a/x.mp4 has no label"),
        ("path,label\nc.mp4,1\na/x.mp4,oops\n", "mix numbers"),
        ("path,label\nc.mp4,cat\na/x.mp4,Cat\n", "differ only in case"),
        ("path,label\nc.mp4,cat\na/x.mp4,NaN\n", "a/x.mp4 has no label"),
        ("path,label\nc.mp4,1,2\n", "line 2 has 3 columns"),
        ("path,label\n,1\n", "line 2 has no path"),
        ('path,label\nc.mp4,"1\na/x.mp4,2\n', "line 2 has a quote"),
        ('path,label\nc.mp4,"1,2"\n', "several labels"),
        ("path,label,label\nc.mp4,1,2\n", "two columns named label"),
        ("path,label\n", "lists no sequences"),
        ('{"path": "c.mp4", "label": [1, 2]}', "several values for label"),
        ('[{"path": "c.mp4"}]', "line 1 is not a JSON object"),
        pytest.param('{"path": "c.mp4", "a": ' + "[" * 64 + "]" * 64 + "}", "the limit is 64", id="deep"),
        pytest.param('{"a": ' + "[" * 100_000, "the limit is 64", id="deeper"),
        pytest.param("c" * (17 << 20), "limit of 16 MiB", id="long"),
        ("c.mp4\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_list_names_its_fault(text, cause):
    with pytest.raises(CollateError, match=cause):
        annotated(listing_of("c.mp4", "a/x.mp4", "b/x.mp4"), list=write(text))


def test_a_skipped_sequence_keeps_its_line_and_its_class():
    listing = listing_of("dog/b.mp4", skipped=[Skipped("cat/a.mp4", "cut")])
    assert column(annotated(listing, list=write("cat/a.mp4 cat\ndog/b.mp4 dog\n")), "id", "label") == [("dog/b.mp4", 1)]
    assert annotated(listing, label_from="parent").classes == {"cat": 0, "dog": 1}


def test_unlisted_sequences_are_counted_or_go_to_the_rest():
    listing, file = listing_of("a.mp4", "b.mp4"), write("b.mp4\n")
    assert annotated(listing, list=file).dropped == {"sequences that no list names": 1}
    assert column(annotated(listing, list={"val": file}, rest="train"), "id", "split") == [
        ("b.mp4", "val"),
        ("a.mp4", "train"),
    ]


def test_numeric_labels_stay_numbers():
    assert column(annotated(listing_of("10/a.mp4", "2/b.mp4"), label_from="parent"), "label") == [10, 2]
    scores = annotated(listing_of("a.mp4", "b.mp4"), list=write("path;label\na.mp4;0,5\nb.mp4;-2\n"))
    assert (column(scores, "label"), scores.classes) == ([0.5, -2], {})


@pytest.mark.parametrize(
    "text, classes",
    [
        ("dog\n3 point shot\n\nbig cat \n", {"dog": 0, "3 point shot": 1, "big cat": 2}),
        ("\ufeff5 dog\r\n2\tbig cat\r\n", {"dog": 5, "big cat": 2}),
        ('Classes;;\n"Name";"Count";"ID"\n"e\u0301";"9";"4.0"\n', {"\u00e9": 4}),
        ("index name\n3 big cat\n", {"big cat": 3}),
        ('id,name\n0,dog\n1,"cat, big"\n', {"dog": 0, "cat, big": 1}),
    ],
)
def test_a_class_file_gives_positions_or_its_own_numbers(text, classes):
    assert read_classes(write(text)) == classes


@pytest.mark.parametrize(
    "text, cause",
    [
        ("a\nb\na\n", "line 3 repeats"),
        ("1 a\n1 b\n", "line 2 repeats"),
        ("1 a\n2 b\nc\n", "line 3"),
        ("a\n", "'b'.*not in"),
        ('label {\n  name: "a"\n}\n', "not a class on each line"),
    ],
)
def test_a_bad_class_file_names_its_fault(text, cause):
    with pytest.raises(CollateError, match=cause):
        annotated(listing_of("b/x.mp4"), label_from="parent", classes=write(text))


def test_a_table_of_classes_may_call_their_names_keys():
    assert read_classes(write("id,key,instances\n0,take,\"['a', 'b']\"\n1,put,[]\n")) == {"take": 0, "put": 1}


def test_classes_renumber_the_labels_of_an_incoming_listing():
    labelled = annotated(listing_of("cat/a.mp4", "dog/b.mp4"), label_from="parent")
    renumbered = annotated(labelled, classes=write("dog\ncat\n"))
    assert column(renumbered, "label", "columns") == [(1, {"class": "cat"}), (0, {"class": "dog"})]


@pytest.mark.parametrize("file", ["t/clips/a.mp4.txt", "t/clips/a.txt", "t/a.txt"])
def test_a_text_comes_from_the_file_named_after_the_sequence(file):
    write("\ufeffA dog.\r\nIt runs.\r\n", file)
    assert column(annotated(listing_of("clips/a.mp4"), text="caption=t/{id}.txt"), "caption") == ["A dog.\nIt runs."]
    assert side_files(["clips/a.mp4"], InputOptions(text={"caption": "t/{id}.txt"})) == [os.path.abspath(file)]


def test_a_text_is_never_shared_missing_or_named_like_a_field():
    write("A dog.", "t/1.txt")
    with pytest.raises(CollateError, match=r"t/cat/1\.txt does not exist"):
        annotated(listing_of("cat/1.mp4", "dog/1.mp4"), text="caption=t/{id}.txt")
    with pytest.raises(UsageError, match="taken"):
        annotated(listing_of("1.mp4"), text="steps=t/{id}.txt")


def test_random_lists_give_sequences_or_an_error_of_ours():
    rng, listing = random.Random(1), listing_of("c.mp4", "a/x.mp4", "s.npy#0")
    words = [
        "c.mp4",
        "c.mp4",
        "x",
        "a/x.mp4",
        "s.npy#",
        "path",
        "label",
        "split",
        "begin",
        "end",
        "id",
        "0",
        "7",
        "1e999",
    ]
    words += [*',,;\t  \n\n\n\r"#{}[]:/\\.\0é²', '{"path":"c.mp4"', ',"label":', "null", "9" * 5000, '"\\ud800"']
    outcomes = set()
    for _ in range(2500):
        start = rng.choice(["", "", "c.mp4 ", "path,label\n", "path split end\nc.mp4 ", '{"path":"c.mp4","label":'])
        file = write(start + "".join(rng.choices(words, k=rng.randint(0, 9))))
        flags = rng.choice(
            [{"list": file}] * 3 + [{"list": file, "columns": "label,path"}, {"classes": file, "label_from": "parent"}]
        )
        try:
            outcomes.add(bool(annotated(listing, **flags).sequences))
        except CollateError:
            outcomes.add("error")
    assert outcomes == {True, "error"}
