import gzip

import pytest

from aliquot._core.base import AliquotError
from aliquot._planner.inputs.files import File, read_file
from aliquot._planner.inputs.node_table import read_nodes
from aliquot._planner.inputs.task_table import read_jobs
from aliquot._planner.records import Job, Node

PODS = (
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,"
    "creation_time,deletion_time,scheduled_time\n"
    "a,6000,12288,1,460,T4|G2|T4,LS,Running,100,400,150\n"
    "b,500,1024,1,1000,,BE,Pending,200,260,\n"
    "c,500,1024,8,1000,,BE,Failed,300,300,300\n"
    "d,500,1024,0,0,,BE,Failed,300,301,300\n"
)


def jobs(text, notes=None):
    return read_jobs(File("t.csv", text.encode()), [] if notes is None else notes)


def nodes(text, notes=None):
    return read_nodes(File("n.csv", text.encode()), [] if notes is None else notes)


def test_openb_pods_are_read_with_nothing_to_note():
    notes = []
    assert jobs(PODS, notes) == [
        Job("a", 6000, 12288, 1, None, 460, None, ("T4", "G2", "T4"), 100, 250),
        Job("b", 500, 1024, 1, start_s=200, duration_s=60),
        Job("c", 500, 1024, 8, start_s=300, duration_s=0),
        Job("d", 500, 1024, 0, start_s=300, duration_s=1),
    ]
    assert notes == []


def test_openb_pods_need_no_times():
    text = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1,2,2,1000"
    assert jobs(text) == [Job("a", 1, 2, 2)]


def test_a_node_has_the_gpu_memory_of_its_model_under_any_of_its_names():
    models = ["t4", "Tesla T4", "V100M32", "nvidia a100-sxm4-40gb", "G2"]
    rows = "".join(f"n{n},1000,4096,2,{model}\n" for n, model in enumerate(models))
    fleet = nodes(f"sn,cpu_milli,memory_mib,gpu,model\n{rows}bare,1000,4096,0,\n")
    assert [node.gpu_mib for node in fleet] == [14848, 14848, 32192, 40378, None, None]
    assert [node.model for node in fleet] == [*models, ""]


def test_machines_that_are_alike_take_one_row():
    notes = []
    text = "Host,GPU type,GPUs per node,VRAM (GB),Machines,MIG\nbig,A30,4,20,2,Yes"
    assert nodes(text, notes) == [
        Node(f"big-{n}", None, None, 4, "A30", 20480, mig=True) for n in (1, 2)
    ]
    assert ["sets no limit" in note for note in notes] == [True, True, False]
    assert "whatever the GPU memory of big" in notes[2]


def test_copies_never_take_the_name_of_another_task():
    names = [job.name for job in jobs("name,gpus,count\na,1,2\na-1,1,\na,1,1\nb,1,0")]
    assert names == ["a-2", "a-3", "a-1", "a-4"]


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("GPU Memory\n4 GiB", {"share_mib": 4096}),
        ("gpu-memory,gpus\n4GB,1", {"share_mib": 4096}),
        ("GPU memory needed (in GiB)\n1.5", {"share_mib": 1536}),
        ("GPU memory (GiB)\n512 MiB", {"share_mib": 512}),
        ('VRAM,CPUs\n"4,096",500m', {"share_mib": 4096, "cpu_milli": 500}),
        ("vram;cpu\n4.000;1,5", {"share_mib": 4000, "cpu_milli": 1500}),
        ("vram;cpu\n4 096;0.30000000000000004", {"share_mib": 4096, "cpu_milli": 300}),
        ("vram,cpu\n4.096E+03,1.125", {"share_mib": 4096, "cpu_milli": 1125}),
        ("gpus,CPU units\n1,512", {"cpu_milli": 500}),
        ("gpus,cpu\n1,2048 units", {"cpu_milli": 2000}),
        ("gpus\n0.25", {"share_milli": 250}),
        ("Number of GPUs,vram,RAM\n4,-,1 TiB", {"gpus": 4, "memory_mib": 2**20}),
        ("mig,gpus\n1G.5GB,2", {"gpus": 2, "profile": "1g.5gb"}),
        ("mig,model\n1g.6gb,A30 | L4", {"profile": "1g.6gb", "models": ("A30", "L4")}),
        ("gpus,start,duration\n1,90m,1:30:00", {"start_s": 5400, "duration_s": 5400}),
        ("gpus,start (h),run time\n1,2,1h30m", {"start_s": 7200, "duration_s": 5400}),
        ("gpus,start,end\n1,60,1 day 0:01:00", {"start_s": 60, "duration_s": 86400}),
    ],
)
def test_what_a_row_asks_for(text, fields):
    assert jobs(text) == [Job("task", **{"gpus": 1, **fields})]


@pytest.mark.parametrize(
    "starts",
    [
        ("2024-03-14 13:30", "2024-03-13T12:30:00"),
        ("2024-03-14T14:30:00+01:00", "2024-03-13T12:30:00Z"),
        ("02.03.2024 13:30", "01.03.2024 12:30"),
        ("3/13/2024 1:30 PM", "3/12/2024 12:30 PM"),
        ("13/03/2024 13:30", "12/03/2024 12:30"),
    ],
)
def test_dates_count_from_the_earliest(starts):
    text = "gpus,start\n" + "".join(f"1,{start}\n" for start in starts)
    assert [job.start_s for job in jobs(text)] == [25 * 3600, 0]


@pytest.mark.parametrize(
    ("read", "text", "said"),
    [
        (jobs, "vram,gpus\n4GB,2", "row 2, column 'gpus': 'vram' asks for a part of one GPU"),
        (jobs, "vram,mig\n4GB,1g.5gb", "row 2, column 'mig': it and 'vram' each ask"),
        (jobs, "num_gpu,gpu_milli\n2,500", "row 2, column 'num_gpu'"),
        (jobs, "num_gpu,gpu_milli\n1,0", "row 2, column 'gpu_milli'"),
        (jobs, "gpus,duration\n1,5m", "row 2, column 'duration': the task ends, but has no start"),
        (jobs, "gpus,start\n1,\n1,5", "row 2, column 'start': there is no start, though row 3"),
        (jobs, "gpus,start\n1,01/02/2024", "row 2, column 'start': '01/02/2024' does not show"),
        (jobs, "gpus,start\n1,2024-02-30", "row 2, column 'start': '2024-02-30' is not a date"),
        (jobs, "gpus,start\n1,0\n1,2024-02-01", "row 3, column 'start': '2024-02-01' is a date"),
        (jobs, "gpus,start\n1,1:30", "'1:30' may be hours or minutes. Write 1:30:00 or 0:01:30"),
        (jobs, "gpus,start\n1,45352.375", "row 2, column 'start': the starts may be seconds"),
        (jobs, "gpus,start,end\n1,9,5", "row 2, column 'end': the task ends before"),
        (jobs, "Plan\n\ngpus,CPUs\n\n1,-2", "row 5, column 'CPUs': '-2' is negative"),
        (jobs, "gpus;cpu\n1;1,125", "row 2, column 'cpu': '1,125' has two readings"),
        (jobs, "gpus,cpu_milli\n1,12.000", "row 2, column 'cpu_milli': '12.000' has two readings"),
        (jobs, "vram\n1.5", "row 2, column 'vram': '1.5' is not a whole number of MiB"),
        (jobs, "gpus,cpu\n1,0,5", "row 2, column 3: '5' has no heading"),
        (jobs, 'name,gpus\na,1\n"b,1\nc,1', "row 3: the quotes do not pair up"),
        (jobs, "name,gpus\na,1\nSource: finance", "row 3, column 'gpus': the row does not say"),
        (jobs, "gpus,gpu_memroy\n1,4GB", "row 1, column 'gpu_memroy': the heading or its unit"),
        (jobs, "gpus,RAM (bytes)\n1,4", "row 1, column 'RAM (bytes)': the heading or its unit"),
        (jobs, "vram,gpu_memory\n1,2", "row 1, column 'gpu_memory': it means gpu_memory, and so"),
        (jobs, "name,cpu\na,1", "row 1: the header has no column gpu_memory or gpus"),
        (jobs, "sn,gpu\na,1", "Give nodes with --nodes"),
        (jobs, "gpus,count\n1,999999999", "row 2, column 'count': this makes 999999999"),
        (jobs, "a,1\nb,2", "row 1: no row names the columns"),
        (jobs, "", "the file is empty"),
        (nodes, "name,vram,Count\na,24GB,4", "If 'Count' is that, and not a number of machines"),
        (nodes, PODS, "Give tasks with --tasks"),
        (nodes, "name,gpus\na,1\na,2", "row 3, column 'name': 'a' is in row 2 too"),
        (nodes, "gpus\n65", "row 2, column 'gpus': '65' is not a number of GPUs in one machine"),
        (nodes, "gpus,model,mig\n1,L4,yes", "row 2, column 'mig': no MIG profiles are known"),
    ],
)
def test_an_error_names_its_row_and_column(read, text, said):
    with pytest.raises(AliquotError) as error:
        read(text)
    assert said in str(error.value)
    assert str(error.value).startswith(("t.csv, row ", "n.csv, row "))


@pytest.mark.parametrize(
    ("read", "text", "said"),
    [
        (jobs, "gpus,Owner\n1,me", "not used: 'Owner'"),
        (jobs, "a,1,2\nname,gpus\nb,1", "above the header in row 2"),
        (jobs, ",gpus\n0,1", "no heading and are not used: 1"),
        (jobs, "name,gpus\na,1\nTotal,1", "totals or comments: 3"),
        (jobs, "name,gpus\na,1\n,1", "have no name, and count as tasks too: 3"),
        (jobs, "gpus,count\n1,1\n1,0", "a count of 0: 3"),
        (jobs, "gpus,count\n1", "end early"),
        (jobs, "gpus,cpu\n,1", "ask for no GPU: 2"),
        (jobs, "gpus,start\n1,0", "never end: 2"),
        (jobs, "vram\n4\n24", "are read as MiB"),
        (nodes, "gpus,model,vram,cpu,ram,mig\n1,A30,24GB,8,32GB,yes", "have their model's sizes"),
        (nodes, "gpus,model,vram,cpu,ram\n1,L4,24GB,8,32GB", "can have only 22499 MiB"),
    ],
)
def test_nothing_is_assumed_in_silence(read, text, said):
    notes = []
    read(text, notes)
    (note,) = notes
    assert said in note


def test_gzip_is_known_by_its_content(tmp_path):
    (path := tmp_path / "pods.csv").write_bytes(gzip.compress(PODS.encode()))
    assert read_file(str(path)).content == PODS.encode()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (gzip.compress(bytes(2**20)) * 65, "over 64 MiB"),
        (gzip.compress(PODS.encode())[:-9], "damaged"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
        ("name,gpus\ncafé,1".encode("latin-1"), "line 2: the text is not valid UTF-8"),
    ],
    ids=["bomb", "cut", "workbook", "latin-1"],
)
def test_a_file_that_is_no_table_says_why(tmp_path, content, said):
    (path := tmp_path / "tasks").write_bytes(content)
    with pytest.raises(AliquotError, match=said):
        read_jobs(read_file(str(path)), [])
