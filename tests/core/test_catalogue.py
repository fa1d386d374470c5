import pytest

from aliquot._core.base import AliquotError
from aliquot._core.catalogue import MODELS, parse_simulation
from aliquot._gpu.simulation import Simulation


def simulated_devices(models, machine):
    return Simulation(models).offer(machine, "single").devices


@pytest.mark.parametrize(
    ("text", "models"),
    [
        ("2xL4", ["L4", "L4"]),
        ("rtx4090", ["RTX4090"]),
        ("1xT4, 2 X a100-40gb", ["T4", "A100-40GB", "A100-40GB"]),
        ("64xA10G", ["A10G"] * 64),
    ],
)
def test_a_simulation_is_counts_and_models_in_any_case(text, models):
    assert parse_simulation(text) == tuple(MODELS[model] for model in models)


@pytest.mark.parametrize("text", ["", "0xL4", "65xL4", "64xL4,1xT4", "2x", "-1xL4", "L4,", "2 L4"])
def test_a_simulation_that_cannot_be_used_names_the_option(text):
    with pytest.raises(AliquotError, match=r"^--simulate: "):
        parse_simulation(text)


def test_an_unknown_model_is_answered_with_the_known_ones():
    with pytest.raises(AliquotError, match=r"no model 'L5'.*T4, L4, .*H100-80GB"):
        parse_simulation("2xL5")


def test_a_simulated_gpu_offers_less_than_its_nominal_memory_and_says_what_it_is():
    models = tuple(MODELS.values())
    for model, device in zip(models, simulated_devices(models, "one"), strict=True):
        assert 0.95 * model.total_mib < device.memory_mib < model.total_mib - model.reserved_mib
        assert "simulated" in device.id
        assert "simulated" in device.label


def test_simulated_ids_are_stable_and_differ_between_cards_and_machines():
    models = parse_simulation("2xL4")
    devices = [d for name in ("one", "two", "one") for d in simulated_devices(models, name)]
    assert devices[:2] == devices[4:]
    assert len({device.id for device in devices}) == 4
