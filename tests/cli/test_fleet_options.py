"""What `--backend kubernetes` refuses before it reaches any cluster."""

import json
import subprocess
import sys

import pytest

from tests.support.definitions import container

FLEET = ("serve", "--port=0", "--backend=kubernetes")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*FLEET, "--simulate=1xL4"), "--simulate has no effect"),
        ((*FLEET, "--dry-run"), "--dry-run has no effect"),
        ((*FLEET, "--namespace=Team A"), "--namespace: 'Team A'"),
        ((*FLEET, "--tolerate=a=b:NoSchedule"), "Give the key alone"),
        ((*FLEET, "--advertise-host=0.0.0.0"), "--advertise-host: cannot use"),
        ((*FLEET, "--node-lost-after=soon"), "--node-lost-after"),
        ((*FLEET, "--kubeconfig=absent"), "--kubeconfig absent cannot be used"),
        (FLEET, "The kubeconfig cannot be used"),
        (("serve", "--kubeconfig=any"), "Add --backend kubernetes"),
    ],
)
def test_a_bad_option_is_refused_with_its_fix(workspace, arguments, message):
    done = workspace.cli(*arguments, check=False)
    assert done.returncode != 0
    assert message in " ".join(done.stderr.split())


def test_a_host_server_s_state_directory_is_not_taken_over(workspace):
    workspace.serve("--dry-run").terminate()
    assert "another --state-dir" in workspace.cli(*FLEET, check=False).stderr


def test_without_the_extra_it_says_what_to_install(workspace):
    program = (
        "import runpy, sys; sys.modules['lightkube'] = None; "
        "runpy.run_module('aliquot', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *FLEET], env=workspace.env, capture_output=True, text=True
    )
    assert (done.returncode, "aliquot[kubernetes]" in done.stderr) == (1, True)


def test_validate_checks_for_either_backend(workspace):
    definition = {"family": "test", "containerDefinitions": [container()]}
    (workspace.root / "task.json").write_text(json.dumps(definition))
    workspace.cli("validate", "task.json")
    done = workspace.cli("validate", "--backend=kubernetes", "task.json", check=False)
    assert (done.returncode, "A Pod runs images only" in done.stdout + done.stderr) == (1, True)
