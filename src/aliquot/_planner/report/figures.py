"""Numbers as the report writes them."""

ABSENT = "\N{EN DASH}"

_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def percent(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.1f}%"


def whole(value: int | None) -> str:
    return ABSENT if value is None else f"{value:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cards(count: float) -> str:
    """GPUs' worth of memory, where a fraction matters only to a small number."""
    digits = 0 if count >= 100 else 2 if 0 < count < 0.1 else 1
    return f"{count:,.{digits}f}"


def money(amount: float | None) -> str:
    """With no currency, because a price comes with none. One by the hour has four decimals."""
    if amount is None:
        return ABSENT
    return f"{amount:,.4f}".removesuffix("0").removesuffix("0").removesuffix(".00")


def time_unit(span_s: float) -> tuple[str, int]:
    """The largest unit that the span holds twice, and its seconds."""
    return next((unit for unit in _TIME_UNITS if span_s >= 2 * unit[1]), _TIME_UNITS[-1])


def duration(span_s: float) -> str:
    name, unit_s = time_unit(span_s)
    symbol = "min" if name == "minutes" else name[0]
    return f"{span_s / unit_s:,.1f}".removesuffix(".0") + f" {symbol}"
