"""Works out prices from a survey. This is the slow part, so a server has it done elsewhere."""

import math

from aliquot._core.packing import scarcity
from aliquot._core.packing.forecast import forecast_of
from aliquot._core.packing.gpu_prices import price_gpus
from aliquot._core.packing.prices import Prices
from aliquot._core.packing.survey import Survey, supply_of


def work_out(survey: Survey) -> Prices:
    supply = supply_of(survey)
    forecast = forecast_of(survey, supply)
    if not len(forecast.counts):
        return Prices(turnover=survey.turnover)
    card_mib = survey.card_mib
    largest_mib = max(max(frame.largest_share_mib, frame.card_mib) for frame in survey.frames)
    holes, whole = price_gpus(forecast, supply, card_mib, largest_mib)
    demand_mib, by_profile = forecast.demand_mib, dict[str, float]()
    for profile, mib in zip(forecast.profiles, demand_mib.tolist(), strict=True):
        if profile:
            by_profile[profile] = by_profile.get(profile, 0) + mib
    return Prices(
        holes,
        whole.tolist(),
        *scarcity.weigh(forecast, supply, survey),
        cpu_per_mib=float(forecast.counts @ forecast.cpu_units / demand_mib.sum()),
        memory_per_mib=float(forecast.counts @ forecast.memory_mib / demand_mib.sum()),
        profiles={name: mib / sum(by_profile.values()) for name, mib in by_profile.items()},
        least_card_mib=float(min(card_mib[card_mib > 1], default=math.inf)),
        gpu_count=survey.gpu_count,
        turnover=survey.turnover,
    )
