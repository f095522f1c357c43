"""Runs the programs of scenarios.cc, and opens what they write with the tools that users have."""

import collections
import itertools
import json
import os
import re
import shlex
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

SCENARIOS = os.environ["SCENARIOS"]
SCRIPTS = Path(os.environ["SCRIPTS"])
ON_GPU = os.environ["RANKWISE_DEVICE_TARGET"] == "GPU"
ODD = 'é "q" \\N/&amp;'
PRIVATE = ["unshare", "--mount"] + (["--user", "--map-root-user"] if os.geteuid() else [])

# What version 1 of each format looks like. Every later release must read these.
PINNED_NPY = (
    b"\x93NUMPY\x01\x00v\x00{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }".ljust(127)
    + b"\n\x01\x00\xfe\xff"
)
PINNED_HEADER = (
    '{"__metadata__":{"rankwise_checkpoint":"1"},'
    '"a half":{"data_offsets":[32,34],"dtype":"BF16","shape":[1]},'
    '"step":{"data_offsets":[0,8],"dtype":"I64","shape":[1]},'
    r'"é \"q\" \\N/&amp;":{"data_offsets":[8,32],"dtype":"F32","shape":[2,3]}}'
)


def checkpoint(header=PINNED_HEADER, step=7, first=0):
    text = header.encode()
    text += b" " * (-len(text) % 8)
    data = struct.pack("<q6fH", step, *range(first, first + 6), 0x3FC0)
    return struct.pack("<Q", len(text)) + text + data


def with_extra(dtype="U8", shape=(2,), offsets=(34, 36), more=2, name="extra"):
    """The pinned checkpoint, with a tensor that nobody loads and `more` bytes of data."""
    entry = json.dumps({"dtype": dtype, "shape": shape, "data_offsets": offsets})
    return checkpoint(f'{PINNED_HEADER[:-1]},"{name}":{entry}}}') + bytes(more)


# The format's own reader, safetensors 0.8.0, opens the first of these lists and refuses the second.
SOUND_CHECKPOINTS = [
    with_extra("F8_E4M3"),
    with_extra("F4", [4]),
    with_extra("F6_E2M3", [4], [34, 37], 3),
    with_extra("C64", [], [34, 42], 8),
    with_extra(shape=[2] + [1] * 9),
    *(with_extra("F32", [3, 0], [at, at], 0) for at in [0, 8, 34]),
    checkpoint(f" {PINNED_HEADER}\n\t"),
    checkpoint(PINNED_HEADER.replace('{"rankwise_checkpoint":"1"}', "null")),
    checkpoint(PINNED_HEADER.replace('"dtype"', '"note":[{}],"dtype"')),
]
DAMAGED_CHECKPOINTS = [
    ("2 bytes more than its tensors", checkpoint() + b"ab"),
    ("2 bytes more than its tensors", checkpoint()[:-34] + b"  " + checkpoint()[-34:]),
    ("overlaps", with_extra(offsets=[32, 34], more=0)),
    ("overlaps", with_extra(shape=[0], offsets=[4, 4], more=0)),
    ('1 bytes before "extra"', with_extra(offsets=[35, 37], more=3)),
    (
        '8 bytes before "step"',
        checkpoint(
            PINNED_HEADER.replace("[0,8]", "[34,42]")
            .replace("[8,32]", "[2,26]")
            .replace("[32,34]", "[0,2]")
        )
        + bytes(8),
    ),
    ('cut short, at "extra"', with_extra(more=1)),
    ("unknown dtype X8", with_extra("X8")),
    ("do not fit", with_extra("F32")),
    ("do not fit", with_extra("F4", [5])),
    ("do not fit", with_extra(shape=[2**32, 2**32], offsets=[34, 34], more=0)),
    *(("whole numbers", with_extra(shape=shape)) for shape in [[2.0], [-1, -2], [True, 2], 2]),
    *(("two data_offsets", with_extra(offsets=offsets)) for offsets in [[36, 34], [34, 36, 36]]),
    ('"step" twice', with_extra("I64", [1], [34, 42], 8, name="step")),
    ('"dtype" twice', checkpoint(PINNED_HEADER.replace('"dtype"', '"dtype":"F16","dtype"'))),
    ("must be string", checkpoint(PINNED_HEADER.replace('"1"', '"1","epoch":3'))),
    ("not a JSON object", checkpoint(PINNED_HEADER + "\0")),
    ("not a JSON object", checkpoint("\ufeff" + PINNED_HEADER)),
]


def slices(events, **wanted):
    found = (event for event in events if event["ph"] == "X")
    return [event for event in found if all(event[key] == wanted[key] for key in wanted)]


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix='rankwise "é" ')
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def run_scenario(self, *arguments, ranks=0, prefix=(), fails=False, env=None, **options):
        """Returns both output streams. `options` are the context's."""
        variables = {f"RANKWISE_{name.upper()}": str(value) for name, value in options.items()}
        launcher = [SCRIPTS / "mpirun-local", "-n", str(ranks)] if ranks else []
        result = subprocess.run(
            [*launcher, *prefix, SCENARIOS, *arguments],
            cwd=self.folder,
            env=os.environ | variables | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=100,
            check=False,
        )
        output = result.stdout.decode(errors="replace")
        self.assertEqual(result.returncode != 0, fails, output)
        return output

    def on_small_disk(self, *arguments, mount="size=16k", before="true", fails=True, **options):
        """Runs with ./disk a file system of its own, and copies what is left there to ./left."""
        (self.folder / "disk").mkdir(exist_ok=True)
        script = (
            f'mount -t tmpfs -o {mount} none disk && {before} && "$@"; status=$?; '
            "rm -rf left; cp -r disk left; exit $status"
        )
        prefix = [*PRIVATE, "sh", "-c", script, "sh"]
        return self.run_scenario(*arguments, prefix=prefix, fails=fails, **options)

    def left(self):
        return sorted(path for path in (self.folder / "left").rglob("*") if path.is_file())

    def timeline(self, folder="."):
        (path,) = (self.folder / folder).glob("*.trace.json")
        events = json.loads(path.read_text(encoding="utf-8"))["traceEvents"]
        ends = collections.defaultdict(list)  # A viewer drops slices that overlap without nesting.
        for event in sorted(slices(events), key=lambda event: (event["ts"], -event["dur"])):
            stack = ends[event["tid"]]
            while stack and stack[-1] <= event["ts"] + 0.002:
                stack.pop()
            end = event["ts"] + event["dur"]
            self.assertTrue(not stack or end <= stack[-1] + 0.002, event)
            stack.append(end)
        return events

    def drawn(self, path):
        """The lines of each node's label and the edges between labels, as Graphviz draws them."""
        result = subprocess.run(["dot", "-Tsvg", path], capture_output=True, check=True)
        self.assertEqual(result.stderr, b"")
        nodes, edges = {}, []
        for group in ElementTree.fromstring(result.stdout).findall(".//{*}g"):
            title = group.findtext("{*}title")
            if group.get("class") == "edge":
                edges.append(title.split("->"))
            elif title:
                nodes[title] = tuple(text.text for text in group.findall(".//{*}text"))
        return set(nodes.values()), {(nodes[tail], nodes[head]) for tail, head in edges}


class Files(Case):
    def test_npy_goes_both_ways_between_numpy_and_rankwise(self):
        values = np.random.default_rng(1).integers(0, 100, (3, 4, 5))
        codes = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
        arrays = {code: values.astype(code) for code in codes}
        arrays |= {f"big {code}": values.astype(">" + code) for code in ["i2", "f4", "f8"]}
        arrays |= {
            "fortran": np.asfortranarray(values),
            "scalar": np.array(np.nan),
            "empty": np.zeros((2, 0, 3)),
            "eight": np.ones((1, 2) * 4),
            "long": np.arange(2**20 + 3, dtype="i4"),
            "bfloat16": np.array([1.5, -np.inf, 2.0**-130], "f4"),
        }
        for index, (name, array) in enumerate(arrays.items()):
            with open(self.folder / f"{name}.npy", "wb") as file:
                np.lib.format.write_array(file, array, version=(1 + index % 3, 0))
        self.assertEqual(self.run_scenario("copy-npy", *self.folder.iterdir()), "")
        for name, array in arrays.items():
            copy = np.load(self.folder / f"{name}.npy.copy")
            self.assertEqual((copy.dtype.name, copy.shape), (array.dtype.name, array.shape))
            np.testing.assert_array_equal(copy, array)

    def test_an_npy_header_is_read_as_numpy_reads_it_or_refused(self):
        plain = "{'descr': '<i2', 'fortran_order': True, 'shape': (2, 3), }\n"
        read = [
            *(plain.replace(" ", space) for space in ["", "\t", "\n", "\r\n", " \f "]),
            plain.replace("'", '"'),
            plain.replace("2, 3", "2L, 3L"),
            plain.replace("(2, 3), ", "( 6 , )"),
            " \t{'shape' : (3,2,), 'fortran_order' : False, 'descr' : '>i2'}  ",
        ]
        refused = [
            *(plain.replace("True", order) for order in ["1", "'True'", "Truest", "Tr ue", "None"]),
            *(plain.replace("(2, 3)", shape) for shape in ["(6)", "[6]", "(0 6,)", "(06,)", "(,)"]),
            *(plain.replace("}", more + "}") for more in ["'x': 1", "'fortran_order': False", ","]),
            plain.replace("True,", "False, # 'fortran_order': True,\n"),
            plain.replace("'fortran_order': True,", ""),
            plain.replace("True,", "True"),
            plain.replace("<i2", "<i 2"),
            plain.replace("'<i2'", "'<i2\""),
            plain.replace("}", ""),
            plain + "x",
            plain + "\0",
        ]
        cases = [(text, b"\1\0", True) for text in read]
        cases += [(text, b"\1\0", False) for text in refused]
        cases += [(plain, b"\1\1", False), (plain.replace("3)", "3L)"), b"\3\0", False)]
        for index, (text, version, _) in enumerate(cases):
            length = struct.pack("<H" if version[0] == 1 else "<I", len(text))
            content = b"\x93NUMPY" + version + length + text.encode() + bytes(range(12))
            (self.folder / str(index)).write_bytes(content)
        self.run_scenario("copy-npy", *self.folder.iterdir())
        for index, (text, _, is_read) in enumerate(cases):
            copy = self.folder / f"{index}.copy"
            self.assertEqual(copy.exists(), is_read, text)
            if is_read:
                self.assertEqual(np.load(copy).tolist(), np.load(copy.with_suffix("")).tolist())

    def test_npy_keeps_its_bytes_across_releases(self):
        (self.folder / "old.npy").write_bytes(PINNED_NPY)
        self.run_scenario("copy-npy", "old.npy")
        self.assertEqual((self.folder / "old.npy.copy").read_bytes(), PINNED_NPY)

    def test_a_bad_npy_is_refused_with_its_cause(self):
        cases = {
            "it is not .npy": b"<html>Not found</html>",
            "needs 4 bytes, and it has 3": PINNED_NPY[:-1],
            "no dtype for '<c8'": PINNED_NPY.replace(b"<i2", b"<c8"),
            "its version, 9": PINNED_NPY.replace(b"Y\x01", b"Y\x09"),
            "negative dimension": PINNED_NPY.replace(b"(2,), ", b"(-2,),"),
            "shape is damaged": PINNED_NPY.replace(b"(2,)", b"(x,)"),
            "needs 2000000000000 bytes": PINNED_NPY.replace(
                b"(2,), }" + b" " * 12, b"(1000000000000,), }"
            ),
            "holds records": PINNED_NPY.replace(b"'<i2'", b"[(  )"),
        }
        for index, content in enumerate(cases.values()):
            (self.folder / str(index)).write_bytes(content)
        lines = self.run_scenario("copy-npy", *map(str, range(len(cases) + 1))).splitlines()
        for line, cause in zip(lines, [*cases, "No such file"], strict=True):
            self.assertIn(cause, line)

    def test_a_checkpoint_keeps_its_bytes_across_releases(self):
        (self.folder / "new").touch(0o600)
        self.run_scenario("checkpoint", "save", "new")
        self.assertEqual((self.folder / "new").stat().st_mode & 0o777, 0o600)
        self.assertEqual((self.folder / "new").read_bytes(), checkpoint())
        (self.folder / "old").write_bytes(checkpoint(step=9, first=4))
        self.assertRegex(
            self.run_scenario("checkpoint", "load", "old"),
            r"\[\[4 5 6\]\n.*\[7 8 9\]\] int64\[1\] \[9\] bfloat16\[1\] \[1.5\]",
        )

    def test_a_first_checkpoint_goes_where_its_link_points(self):
        (self.folder / "store").mkdir()
        (self.folder / "link").symlink_to("store/state")
        self.run_scenario("checkpoint", "save", "link")
        self.assertTrue((self.folder / "link").is_symlink())
        self.assertEqual((self.folder / "store/state").read_bytes(), checkpoint())

    def test_a_bad_checkpoint_is_refused_with_its_cause(self):
        cases = {
            "version 2, which needs a later": checkpoint(PINNED_HEADER.replace('"1"', '"2"')),
            'has no tensor "step"': checkpoint(PINNED_HEADER.replace("step", "stop")),
            "holds F16, not BF16": checkpoint(PINNED_HEADER.replace("BF16", "F16")),
            "has shape [3, 2], not [2, 3]": checkpoint(PINNED_HEADER.replace("2,3]", "3,2]")),
            "cut short": checkpoint()[:-1],
            "is damaged": checkpoint(PINNED_HEADER[:-3]),
            "not a checkpoint": PINNED_NPY,
        }
        for cause, content in [*cases.items(), *DAMAGED_CHECKPOINTS]:
            (self.folder / "bad").write_bytes(content)
            self.assertIn(cause, self.run_scenario("checkpoint", "load", "bad", fails=True))

    def test_a_checkpoint_may_hold_whatever_its_format_allows(self):
        path = self.folder / "state"
        self.run_scenario("checkpoint", "save-empty", path)
        for content in [path.read_bytes(), *SOUND_CHECKPOINTS]:
            path.write_bytes(content)
            self.assertIn("int64[1] [7]", self.run_scenario("checkpoint", "load", path))


class Outputs(Case):
    def test_nothing_is_written_by_default(self):
        self.assertEqual(self.run_scenario("train", "graph"), "")
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_print_shows_each_kind_of_item(self):
        lines = [
            "{}%s true x -3 0.1 0.1 18446744073709551615 0.5",
            "float64[2] [1.5 -0] int32[] 7 int32[0] []",
            "grid int32[2, 2, 2]",
            "[[[0 1]",
            "  [2 3]]",
            " [[4 5]",
            "  [6 7]]]",
            "int32[2000] [0 1 2 ... 1997 1998 1999]",
            "",
        ]
        printed = self.run_scenario("print-kinds").splitlines()
        self.assertEqual(printed, [f"[rank 0] {line}" for line in lines])

    def test_print_keeps_lines_whole_and_earlier_text(self):
        path = self.folder / "log 'é'.txt"
        path.write_text("earlier\n")
        self.assertEqual(self.run_scenario("print-much", ranks=3, print_file_path=path), "")
        earlier, *lines = path.read_text(encoding="utf-8").splitlines()
        self.assertEqual((earlier, len(lines)), ("earlier", 600))
        for rank, letter in enumerate("abc"):
            tag = f"[rank {rank}] "
            pairs = [
                pair
                for pair in zip(lines[::2], lines[1::2], strict=True)
                if pair[0].startswith(tag)
            ]
            expected = [(f"{tag}{ODD} {i} {letter * 600} ", f"{tag}end") for i in range(100)]
            self.assertEqual(pairs, expected)

    def test_dump_and_print_show_every_step_in_both_modes(self):
        for mode in ["eager", "graph"]:
            output = self.run_scenario(
                "train", mode, "print", ranks=2, enable_dump=1, save_dump_path=mode
            )
            for rank in range(2):
                expected = []
                for step in range(4):
                    own = np.array([[rank, step, 2], [3, 4, 5]], "i4")
                    total = np.array([[4, 2 * step, 1], [10, 8, 6]], "i4")
                    self.assertIn(f"[rank {rank}] sum int32[6] [4 {2 * step} 1 10 8 6]", output)
                    group = f"AllReduce.mesh({ODD}=1,tp=2).".replace("/", "_")
                    calls = {
                        "ReverseV2": {"input": own, "output": own[:, ::-1]},
                        group + "tp": {"input": own[:, ::-1], "output": total},
                        group + ODD.replace("/", "_"): {"input": total, "output": total},
                        "sum": {"output": total},
                    }
                    for index, (name, arrays) in enumerate(calls.items()):
                        stem = f"{4 * step + index:08}.step{step}.{name}"
                        expected += [
                            (f"{stem}.{role}.npy", array.tolist()) for role, array in arrays.items()
                        ]
                paths = sorted((self.folder / mode / f"rank{rank}").iterdir())
                self.assertEqual([(path.name, np.load(path).tolist()) for path in paths], expected)

    def test_dump_filters_stops_at_its_limit_and_overwrites_nothing(self):
        self.run_scenario(
            "train", "graph", enable_dump=1, dump_names=" SUM, *.tp,", dump_steps="0, 3-"
        )
        output = self.run_scenario("train", enable_dump=1, dump_names="sum", dump_max_size="0.01MB")
        self.assertIn("rank 0 stops dumping at step 2: sum would pass dump_max_size", output)
        names = [path.name.split(".")[:3] for path in sorted(self.folder.glob("rank0/*output.npy"))]
        calls = [(0, "AllReduce"), (0, "sum"), (3, "AllReduce"), (3, "sum"), (0, "sum"), (1, "sum")]
        self.assertEqual(
            names, [[f"{i:08}", f"step{step}", name] for i, (step, name) in enumerate(calls)]
        )

    def test_graphs_show_the_calls_and_the_layout(self):
        self.run_scenario("train", "graph", ranks=4, save_graphs=1, save_graphs_path="a/'é'")
        folder = self.folder / "a/'é'"
        self.assertEqual(len(list(folder.iterdir())), 5)
        mesh = f"mesh({ODD}=2,tp=2)."
        _, edges = self.drawn(folder / f"rank3.{ODD.replace('/', '_')}.dot")
        chain = [
            ("int32[2, 3]",),
            ("ReverseV2", "int32[2, 3]"),
            *(
                (f"AllReduce(sum, int32[6]{' on GPU' * ON_GPU})", f"group {mesh}{axis}")
                for axis in ["tp", ODD]
            ),
        ]
        self.assertEqual(
            {(tail[:2], head[:2]) for tail, head in edges}, set(itertools.pairwise(chain))
        )
        _, edges = self.drawn(folder / "layout.dot")
        members = {(group[0], rank) for group, rank in edges}
        ranks = [(f"rank {rank}", f"GPU {rank}" if ON_GPU else "CPU") for rank in range(4)]
        self.assertEqual(
            members, {(name, rank) for rank in ranks for name in ["world", mesh + "tp", mesh + ODD]}
        )

    def test_a_graph_has_arrows_from_the_last_writers_alone(self):
        count = 200
        self.run_scenario("slices", str(count), save_graphs=1)
        text = (self.folder / "rank0.slices.dot").read_text()
        arrows = re.findall(r"call(\d+) -> call(\d+) \[label", text)
        expected = [(2 * i, reader) for i in range(count) for reader in [2 * i + 1, 2 * count]]
        self.assertEqual(sorted((int(tail), int(head)) for tail, head in arrows), expected)

    def test_the_summary_names_the_late_rank(self):
        settings = {
            "result_path": "out/'é'",
            "fp_point": "",
            "aicpu_trace": "on",
            "task_trace": "on",
        }
        for late, mode in [(2, "eager"), (1, "graph")]:
            settings["result_path"] += mode
            output = self.run_scenario(
                "train",
                mode,
                f"delay={late}",
                ranks=4,
                enable_profiling=1,
                profiling_options=json.dumps(settings),
            )
            self.assertRegex(
                output, rf"the others wait for rank {late} on .*costs each of them 0\.[2-9]"
            )
            self.assertNotIn("ignored", output)
            events = self.timeline(settings["result_path"])
            waits = [
                sum(e["dur"] for e in slices(events, pid=rank + 1, cat="wait")) for rank in range(4)
            ]
            self.assertEqual(np.argmin(waits), late)
            self.assertTrue(slices(events, name="moving data"))
            self.assertTrue(slices(events, name="forward\n\ufffd"))
            self.assertEqual(len(slices(events, name=ODD)), 4 * 4 * (1 + ON_GPU))
            rows = [event["args"]["name"] for event in events if event["name"].endswith("_name")]
            self.assertEqual(sum(name.startswith("rank ") for name in rows), 4)
            self.assertEqual(any(name.startswith("GPU stream") for name in rows), ON_GPU)

    def test_the_switches_choose_what_the_timeline_holds(self):
        kinds = {"task_trace": {"step", "range"}, "Training_Trace": {"op", "collective"}}
        for key, expected in kinds.items():
            settings = json.dumps({key: "OFF", "result_path": key})
            self.run_scenario("train", "late-switch", profiling_options=settings)
            found = {event["cat"] for event in slices(self.timeline(key))}
            self.assertEqual(found - {"wait", "move"}, expected)

    def test_bad_settings_are_refused(self):
        cases = [
            ("dump_steps", "3-1", "must be steps such as"),
            ("dump_max_size", "lots", "must be a positive size"),
            (
                "profiling_options",
                '{"task_trace": "maybe"}',
                "task_trace in RANKWISE_PROFILING_OPTIONS",
            ),
            ("profiling_options", '{"result_path": 3}', "must be a string"),
        ]
        for option, value, cause in cases:
            self.assertIn(cause, self.run_scenario("train", fails=True, **{option: value}))

    def test_a_failed_job_leaves_its_timeline(self):
        for trouble in ["throw", "kill"]:
            settings = json.dumps({"result_path": trouble})
            self.run_scenario(
                "train",
                trouble,
                ranks=2,
                fails=True,
                enable_profiling=1,
                profiling_options=settings,
            )
            events = self.timeline(trouble)
            for rank in range(2):
                steps = {
                    event["args"]["step"] for event in slices(events, pid=rank + 1, cat="step")
                }
                self.assertEqual(steps, {0, 1, 2, 3})


class FileSizeLimit(Case):
    def limited(self, size, *arguments, redirect="", fails=True, **options):
        """Runs under `ulimit -f`, and checks that no signal ends the program."""
        script = f'ulimit -f {size // 512}; "$@" {redirect}; echo "status $?"'
        output = self.run_scenario(*arguments, prefix=["sh", "-c", script, "sh"], **options)
        self.assertTrue(output.endswith(f"status {int(fails)}\n"), output)
        return output

    def test_the_last_checkpoint_stays(self):
        self.run_scenario("checkpoint", "save", "state")
        output = self.limited(4096, "checkpoint", "save-large", "state")
        self.assertIn('IOError: rankwise: cannot write "state": File too large', output)
        self.assertEqual([path.read_bytes() for path in self.folder.iterdir()], [checkpoint()])

    def test_print_and_graphs_throw(self):
        for output in [
            self.limited(0, "print-kinds", print_file_path="log"),
            self.limited(0, "print-kinds", redirect=">out"),
            self.limited(0, "slices", "3", save_graphs=1),
            self.limited(0, "slices", "3", enable_dump=1),
        ]:
            self.assertRegex(output, "IOError: rankwise: cannot write .*: File too large")

    def test_the_timeline_ends_whole(self):
        output = self.limited(400 << 10, "flood", "20000", fails=False, enable_profiling=1)
        self.assertIn("File too large; the timeline of rank 0 ends here", output)
        self.assertTrue(slices(self.timeline(), name="0"))

    def test_a_warning_is_lost_quietly(self):
        self.limited(0, "print-kinds", redirect="2>errors", fails=False, no_such_option=1)


class Disks(Case):
    def test_a_full_disk_leaves_the_last_checkpoint(self):
        before = f"{shlex.quote(SCENARIOS)} checkpoint save disk/state"
        output = self.on_small_disk("checkpoint", "save-large", "disk/state", before=before)
        self.assertIn('IOError: rankwise: cannot write "disk/state": No space left', output)
        self.assertEqual([path.read_bytes() for path in self.left()], [checkpoint()])

    def test_an_unwritable_folder_is_an_error_that_names_it(self):
        for options in [
            {"enable_dump": 1, "save_dump_path": "disk"},
            {"enable_profiling": 1, "profiling_options": '{"result_path": "disk"}'},
            {"print_file_path": "disk/log"},
            {"save_graphs": 1, "save_graphs_path": "disk"},
        ]:
            output = self.on_small_disk("train", "print", mount="ro", **options)
            self.assertRegex(output, 'IOError: rankwise: cannot .*disk/.*": Read-only file system')

    def test_a_full_disk_tears_no_file(self):
        self.assertIn(
            "No space left", self.on_small_disk("train", enable_dump=1, save_dump_path="disk")
        )
        self.assertEqual([np.load(path).shape for path in self.left()], [(2, 3)] * 4)

        self.assertIn("No space left", self.on_small_disk("print-much", print_file_path="disk/log"))
        self.assertTrue(self.left()[0].read_bytes().endswith(b"[rank 0] end\n"))

        settings = {"enable_profiling": 1, "profiling_options": '{"result_path": "disk"}'}
        output = self.on_small_disk("flood", "20000", mount="size=400k", fails=False, **settings)
        self.assertIn("No space left on device; the timeline of rank 0 ends here", output)
        self.assertTrue(slices(self.timeline("left"), name="0"))


class Hosts(Case):
    def test_hosts_with_their_own_clocks_and_folders_make_one_timeline(self):
        # Each host has a folder of its own, and a clock that is off by hours.
        script = 'mkdir -p $(hostname); cd $(hostname); exec unshare --time --fork --monotonic $(hostname | tr -dc 0-9)0000 "$@"'
        prefix = [SCRIPTS / "pretend-hosts", "1,1,1,1", "sh", "-c", script, "sh"]
        output = self.run_scenario("train", "delay=3", prefix=prefix, enable_profiling=1)
        self.assertIn("the others wait for rank 3 on node4", output)
        self.assertEqual(len(list(self.folder.rglob("*.json"))), 1)
        barriers = slices(self.timeline("node1"), name="Barrier")
        self.assertEqual(len(barriers), 4)
        last_start = max(event["ts"] for event in barriers)
        self.assertLess(last_start, min(event["ts"] + event["dur"] for event in barriers) + 200e3)


class Cpu(Case):
    def test_waiting_for_a_sender_counts(self):
        output = self.run_scenario("pipeline", ranks=2, enable_profiling=1)
        self.assertIn("the others wait for rank 0", output)

    def test_ops_and_the_timeline_need_no_threads(self):
        output = self.run_scenario("without-threads", enable_profiling=1)
        self.assertIn("cannot start the thread rankwise-trace", output)
        self.assertIn("[3999999 3999998 3999997 ... 2 1 0]", output)
        self.assertEqual(len(slices(self.timeline(), cat="range")), 5000)

    def test_a_long_run_keeps_its_start_and_end_in_bounded_space(self):
        peaks = []
        for count in [30_000, 300_000]:
            settings = json.dumps({"max_size": "1MB", "result_path": str(count)})
            output = self.run_scenario(
                "flood", str(count), enable_profiling=1, profiling_options=settings
            )
            peaks.append(int(re.search(r"peak KiB (\d+)", output)[1]))
            names = {event["name"] for event in slices(self.timeline(str(count)))}
            self.assertTrue({"0", str(count - 1)} <= names and "child" not in names)
            self.assertLess(len(names), 25_000)
        if "LSAN_OPTIONS" not in os.environ:  # Sanitizers hold on to freed memory.
            self.assertLess(peaks[1] - peaks[0], 8 * 1024)


class Gpu(Case):
    def test_replays_are_checked(self):
        output = self.run_scenario("train", "graph", "diverge", ranks=2, fails=True)
        self.assertRegex(output, r"(?s)ranks disagree.*AllReduce\(sum.*AllReduce\(max")

    def test_replays_are_watched(self):
        output = self.run_scenario("train", "graph", "stall", ranks=2, fails=True)
        self.assertRegex(output, r"(?s)AllReduce\(sum, int32\[6\] on GPU, replayed\).*rank 1")

    def test_nsight_would_see_the_ranges(self):
        listener = {"NVTX_INJECTION64_PATH": os.environ["NVTX_LISTENER"]}
        output = self.run_scenario("train", env=listener, enable_profiling=1)
        self.assertEqual(output.count(f"nvtx push {ODD}\n"), 4)
        self.assertEqual(output.count("nvtx push AllReduce\nnvtx pop\n"), 8)
        self.assertEqual(output.count("nvtx push"), output.count("nvtx pop"))


if __name__ == "__main__":
    unittest.main()
