"""Copies the cluster-wide objects in aliquot/_kube/manifests, their one source, into the chart."""

from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
SOURCE = REPOSITORY / "src/aliquot/_kube/manifests"
CHART = REPOSITORY / "deploy/chart"
HEADER = "# Copied from src/aliquot/_kube/manifests by `make generate`. Edit it there.\n"


def copies() -> dict[Path, str]:
    """Helm installs crds/ first and never removes it. A template takes in manifests/ as it is."""
    found = {}
    for source in sorted(SOURCE.glob("*.yaml")):
        text = source.read_text()
        folder = "crds" if "kind: CustomResourceDefinition" in text else "manifests"
        found[CHART / folder / source.name] = HEADER + text
    return found


def existing() -> list[Path]:
    return [*CHART.glob("crds/*"), *CHART.glob("manifests/*")]


if __name__ == "__main__":
    for stale in existing():
        stale.unlink()
    for path, text in copies().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
