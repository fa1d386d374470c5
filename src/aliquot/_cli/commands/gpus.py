from aliquot._cli.connection import connect
from aliquot._cli.gpu_table import render_gpus
from aliquot._cli.options import Json, Target
from aliquot._cli.output import print_json, show


def gpus(*, as_json: Json = False, target: Target = Target()) -> None:
    """Show each GPU as a bar of its shares or slices."""
    instances = connect(target).instances()
    if as_json:
        print_json([gpu for instance in instances for gpu in instance.gpus])
    else:
        show(render_gpus(instances))
