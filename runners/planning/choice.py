"""Choosing by the forecasts: the fastest method, options that fit in memory, or a refusal."""

from collections.abc import Sequence
from contextlib import suppress

from runners.base.errors import UserError
from runners.base.units import format_bytes, format_seconds
from runners.formats.forecasts import Forecast, Place, Plan
from runners.machine.memory import USABLE_SHARE
from runners.planning.planner import Planner
from runners.settings.rules import DEFAULT_METHOD, METHOD_RULES
from runners.settings.rules.base import OFFLOADING_METHODS, Settings
from runners.settings.rules.min_cover import MAX_FETCH_COST
from runners.settings.spec import RunSpec
from runners.settings.variants import method_settings, variant

_LEAST_FETCH_COST = 2
TIE = 0.03
"""Forecasts cannot tell apart two plans whose times differ by this share or less."""


def settle(planner: Planner, spec: RunSpec) -> Plan:
    """Return a plan for the run that fits in memory. Speeds are measured only to choose by them."""
    if spec.rules.candidates(len(planner.grid.workers)):
        plan = _fastest(planner, spec, timed=len(planner.grid.workers) > 1)
    else:
        plan = _preferred(planner, spec)
    forecast = plan.chosen or min(plan.forecasts, key=lambda forecast: forecast.memory_share)
    if forecast.fits:
        return plan
    if forecast.offloading and forecast.offloading.shortage:
        raise UserError(_shortage(planner, forecast) if plan.chosen else plan.reason)
    if spec.device_memory is None and forecast.memory_share * USABLE_SHARE <= 1:
        reason = f"Warning: {_shortage(planner, forecast)} It may run out."
        return plan.model_copy(update={"chosen": forecast, "reason": reason})
    if plan.chosen is None:
        raise UserError(plan.reason)
    raise UserError(
        f"{_shortage(planner, forecast)} {_remedies(planner, spec)}, or see `halograph plan` for "
        "what fits. To try anyway, give a larger --device-memory."
    )


def compare(planner: Planner, spec: RunSpec) -> Plan:
    """Forecast every method, with `spec`'s options for its own, and say what `auto` would take."""
    shared = {"wire": spec.wire} if spec.wire else {}
    default = {"method": DEFAULT_METHOD} | shared
    auto = spec if spec.method == DEFAULT_METHOD else variant(spec, default)
    plan, rows = _fastest(planner, auto, timed=True), []

    def offload(method: str) -> Settings:
        if not spec.offload:
            return {}
        return {"offload": spec.offload if method in OFFLOADING_METHODS else None}

    for method in (name for name in METHOD_RULES if name != DEFAULT_METHOD):
        usual = (
            {"method": method} | offload(method) | METHOD_RULES[method](spec.model_dump()).usual()
        )
        settings = usual | method_settings(spec) if method == spec.method else usual | shared
        rows += _valid(planner, spec, settings) or _valid(planner, spec, usual)
    forecasts = planner.forecast(rows, timed=True)
    forecasts += [best for best in plan.forecasts if best.settings not in rows]
    forecasts.sort(key=lambda forecast: list(METHOD_RULES).index(forecast.settings["method"]))
    return plan.model_copy(update={"forecasts": forecasts})


def simplest_of_fastest(forecasts: Sequence[Forecast]) -> Forecast:
    """Return the first of `forecasts`, which come simplest first, that ties with the fastest."""
    limit = (1 + TIE) * min(map(_seconds, forecasts))
    return next(forecast for forecast in forecasts if _seconds(forecast) <= limit)


def _seconds(forecast: Forecast) -> float:
    return forecast.epoch_seconds or 0


def _fastest(planner: Planner, spec: RunSpec, timed: bool) -> Plan:
    choices = spec.rules.candidates(len(planner.grid.workers))
    forecasts = planner.forecast(
        [choice for choice in choices if _valid(planner, spec, choice)], timed
    )
    if len(planner.grid.workers) > 1:
        forecasts += _priced(planner, spec)
    least = min(forecasts, key=lambda forecast: forecast.memory_share)
    for place in () if spec.offload else planner.room.places():
        if any(forecast.fits for forecast in forecasts):
            break
        offloaded = [_offloaded(choice, place) for choice in choices]
        distinct = {str(choice): choice for choice in offloaded}.values()
        valid = [choice for choice in distinct if _valid(planner, spec, choice)]
        forecasts = planner.forecast(valid, timed) if valid else forecasts
    fastest = sorted(forecasts, key=_seconds)
    fitting = [forecast for forecast in fastest if forecast.fits]
    smallest = sorted(forecasts, key=lambda forecast: forecast.memory_share)
    best = {forecast.settings["method"]: forecast for forecast in reversed(fitting or smallest)}
    if not fitting:
        reason = f"No exact method fits: {_shortage(planner, smallest[0])}"
        if not (smallest[0].offloading and smallest[0].offloading.shortage):
            reason += f" {_advice(planner, spec)}"
        return _plan(planner, list(best.values()), None, reason, timed)
    chosen = simplest_of_fastest([forecast for forecast in forecasts if forecast.fits])
    best[chosen.settings["method"]] = chosen
    reason = f"auto chose {chosen}: "
    if "offload" in chosen.settings and not spec.offload:
        reason += f"no plan fits without offloading, since {_shortage(planner, least)}"
    elif len(planner.grid.workers) == 1:
        reason += "on one server the exact methods differ only in the rows that they skip."
    else:
        reason += _comparison(chosen, fitting[0], list(best.values()))
    if not fastest[0].fits:
        reason += f" It would be faster, but {_shortage(planner, fastest[0])}"
    return _plan(planner, list(best.values()), chosen, reason, timed)


def _comparison(chosen: Forecast, fastest: Forecast, of_methods: list[Forecast]) -> str:
    """Say why `chosen` won, and set it against the fastest plan or else the other methods'."""
    claim, rivals = "the fastest exact plan that fits", of_methods
    if chosen is not fastest:
        claim, rivals = f"the simplest plan within {TIE:.0%} of {claim}", [fastest]
    against = "".join(
        f", against {format_seconds(_seconds(rival))} for {rival}"
        for rival in rivals
        if rival is not chosen
    )
    return (
        f"{claim}, at about {format_seconds(_seconds(chosen))} "
        f"and {format_bytes(chosen.inter_server_bytes)} between servers per epoch{against}."
    )


def _offloaded(choice: Settings, place: Place) -> Settings:
    others = {name: value for name, value in choice.items() if name != "recompute"}
    return others | {"offload": place}


def _priced(planner: Planner, spec: RunSpec) -> list[Forecast]:
    """Return the plans that choose vertex by vertex, which are the least simple.

    A fetch is priced at twice its measured cost first, since all wait for the busiest link. Each
    halving of that needs less memory.
    """
    if not any(_valid(planner, spec, choice) for choice in spec.rules.priced(1)):
        return []
    cost, fitting = min(2 * planner.fetch_cost(), MAX_FETCH_COST), list[Forecast]()
    while cost >= _LEAST_FETCH_COST and len(fitting) < 2:
        fitting += [
            forecast
            for forecast in planner.forecast(spec.rules.priced(cost), True)
            if forecast.fits
        ]
        cost //= 2
    return fitting


def _preferred(planner: Planner, spec: RunSpec) -> Plan:
    """Plan with the first of the method's preferences that fits, or else with the last."""
    for options, note in spec.rules.preferences():
        forecasts = planner.forecast([method_settings(spec) | options], timed=False)
        plan = _plan(planner, forecasts, forecasts[0], note)
        if forecasts[0].fits:
            break
    return plan


def _advice(planner: Planner, spec: RunSpec) -> str:
    """Name approximate methods that would fit."""
    methods = [name for name, rules in METHOD_RULES.items() if rules.low_memory_options]
    firsts = (_first_fitting(planner, spec, method) for method in reversed(methods))
    more = "a larger --device-memory, more servers" if spec.device_memory else "more servers"
    if found := [_with_its_costs(forecast) for forecast in firsts if forecast]:
        return f"Use {more}, or sample, which is approximate: {' or '.join(found)} would fit."
    return f"Neither would {' or '.join(methods)}. Use {more}, or a smaller model."


def _with_its_costs(forecast: Forecast) -> str:
    steps = f", and {forecast.num_steps:,} steps an epoch" if forecast.num_steps > 1 else ""
    return f"--method {forecast} ({format_bytes(max(forecast.memory_bytes))}{steps})"


def _remedies(planner: Planner, spec: RunSpec) -> str:
    if spec.batch_size:
        return "Give a smaller --batch-size or --fanout, use more servers"
    offloaded = _offloaded(method_settings(spec), planner.room.places()[0])
    if spec.offload or not _valid(planner, spec, offloaded):
        return "Use more servers"
    return f"Give --offload {offloaded['offload']}, use more servers"


def _first_fitting(planner: Planner, spec: RunSpec, method: str) -> Forecast | None:
    low_memory_options = METHOD_RULES[method].low_memory_options
    choices = ({"method": method, "offload": None} | options for options in low_memory_options)
    valid = (settings for choice in choices for settings in _valid(planner, spec, choice))
    forecasts = (planner.forecast([settings], timed=False)[0] for settings in valid)
    return next((forecast for forecast in forecasts if forecast.fits), None)


def _valid(planner: Planner, spec: RunSpec, settings: Settings) -> list[Settings]:
    """Return `[settings]` if their method accepts the model and the cluster, and else `[]`."""
    with suppress(UserError):
        planner.model.check_method(variant(spec, settings).fitted(planner.grid.workers).rules)
        return [settings]
    return []


def _shortage(planner: Planner, forecast: Forecast) -> str:
    if forecast.offloading and forecast.offloading.shortage:
        subject = "Evaluation" if forecast.offloading.is_for_evaluation else forecast
        return f"{subject} {forecast.offloading.shortage}"
    shares = [need / has for need, has in zip(forecast.memory_bytes, planner.budgets, strict=True)]
    rank = shares.index(max(shares))
    return (
        f"{forecast} needs about {format_bytes(forecast.memory_bytes[rank])} of memory on rank "
        f"{rank}, which has {format_bytes(planner.budgets[rank])}."
    )


def _plan(
    planner: Planner,
    forecasts: list[Forecast],
    chosen: Forecast | None,
    reason: str,
    timed: bool = False,
) -> Plan:
    crosses = timed and len(planner.grid.workers) > 1
    if chosen and chosen.fits and chosen.offloading:
        reason = f"{reason} {chosen.offloading}".strip()
    return Plan(
        forecasts=forecasts,
        chosen=chosen,
        reason=reason,
        memory_budget=int(planner.budgets.min()),
        interpreter_bytes=planner.interpreter_bytes,
        link_bits_per_second=8 * planner.speeds.network.across_rate if crosses else None,
    )
