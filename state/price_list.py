"""Published prices from genai-prices' bundled data. They are read once, when a protocol is frozen."""

from contextlib import suppress
from datetime import UTC, datetime, time
from typing import Any

from watchbill.protocols.prices import Model, Price, Tier

_KINDS = ("input", "output", "cache_read", "cache_write")


def listed_price(model: Model) -> Price | None:
    """The provider's own price where its address is known, and otherwise the maker's for that name."""
    import genai_prices

    # One fixed hour, so that an off-peak rate does not change the protocol's digest through the day.
    noon = datetime.combine(datetime.now(UTC), time(12), UTC)
    for url in (model.base_url, None):
        with suppress(LookupError):
            found = genai_prices.calc_price(
                genai_prices.Usage(input_tokens=0), model.name, provider_api_url=url, genai_request_timestamp=noon
            )
            rates = {kind: getattr(found.model_price, f"{kind}_mtok", None) for kind in _KINDS}
            if rates["input"] is None or rates["output"] is None:
                return None
            starts = sorted({tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())})
            return Price(
                **_rates_above(rates, -1),
                tiers=[Tier(above=start, **_rates_above(rates, start)) for start in starts],
                source=f"genai-prices {genai_prices.__version__}: {found.provider.id}/{found.model.id}",
            )
    return None


def _rates_above(rates: dict[str, Any], start: int) -> dict[str, Any]:
    def rate(listed: Any) -> float:
        reached = [tier.price for tier in getattr(listed, "tiers", ()) if tier.start <= start]
        return float(reached[-1] if reached else getattr(listed, "base", listed))

    return {kind: rate(listed) for kind, listed in rates.items() if listed is not None}
