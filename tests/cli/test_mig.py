import pytest

from tests.support.definitions import share, sliced

MIXED = ("--simulate", "1xA100-40GB", "--mig-strategy", "mixed")


def test_run_with_a_profile_starts_a_server_that_cuts_it(workspace):
    done = workspace.cli(
        *("run", "--simulate", "1xA100-40GB", "--mig", "1g.5gb", "--gpus", "2"),
        *("--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"),
    )
    _, *slices = workspace.cli_json("gpus")
    assert done.stdout.strip().split(",") == [gpu["id"] for gpu in slices]
    assert [gpu["slice"]["profile"] for gpu in slices] == ["1g.5gb"] * 2
    assert "MIG strategy mixed" in done.stderr
    assert "simulated GPU 0 slice 1g.5gb at position" in workspace.cli("ps", "--all").stdout


def test_run_can_take_a_share_of_a_slice(workspace):
    workspace.serve(*MIXED)
    options = ("--mig", "2g.10gb", "--gpu-memory", "1GiB")
    done = workspace.cli("run", *options, "--", "printenv", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT")
    assert done.stdout == "0=1024M\n"
    assert "1024 MiB of simulated GPU 0 slice 2g.10gb" in done.stderr


def test_simulated_slices_outlive_the_server_as_real_ones_do(workspace):
    server = workspace.serve(*MIXED)
    granted = server.gpu_ids(sliced("3g.20gb"))
    server.result(sliced("2g.10gb", "true"))
    before = server.gpus()
    server.kill()
    assert server.start().gpus() == before
    assert server.gpu_ids(sliced("4g.20gb")) != granted


def test_gpus_draws_each_slice_where_it_sits(workspace):
    server = workspace.serve(*MIXED)
    server.gpu_ids(sliced("3g.20gb"))
    server.gpu_ids(sliced("1g.5gb", gpu=share(1200)))
    title, layout, small, its_share, large, its_grant, room = workspace.cli(
        "gpus", env={"PYTHONIOENCODING": "ascii"}
    ).stdout.splitlines()
    assert title == "GPU 0  NVIDIA A100-SXM4-40GB (simulated)  MIG mode"
    assert layout == f"  [ 1g.5gb]{'.' * 27}[{'3g.20gb':^34}]"
    assert small.split()[:5] == ["1g.5gb", "at", "0", "####............", "3600"]
    assert its_share.split()[:4] == ["#", "1200", "MiB", "test/main"]
    assert "dedicated" in large
    assert "whole slice" in its_grant
    assert room == "  room for 1g.5gb, 1g.5gb+me, 1g.10gb, 2g.10gb"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "serve --mig-strategy both",
            "--mig-strategy: there is no strategy 'both'. Choose from none, single, mixed",
        ),
        ("serve --mig-profile 1g.5gb", "Add --simulate"),
        (
            "serve --simulate 2xL4 --mig-profile 1g.5gb",
            "has no MIG. Simulate one of A30, A100-40GB",
        ),
        ("doctor --simulate 1xH200 --mig-profile 1g.5gb", "Choose from 1g.18gb, 1g.18gb+me"),
        ("run --mig small -- true", "--mig: 'small' is not a MIG profile"),
        ("run --mig 1g.5gb --gpus all -- true", "--mig needs a number of slices"),
        ("run --mig 1g.5gb task.json", "--mig is for a command"),
    ],
)
def test_a_bad_mig_option_is_an_error_with_the_fix(workspace, arguments, message):
    done = workspace.cli(*arguments.split(), check=False)
    assert done.returncode == 1
    assert message in done.stderr
    assert not workspace.state.exists()
