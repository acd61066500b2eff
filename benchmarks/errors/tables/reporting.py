"""Generated tables for reported figures. No setting may be chosen on them."""

import numpy as np
import pandas as pd

from benchmarks.errors.tables.sampling import (
    GeneratedTable,
    Sampler,
    add_time,
    map_values,
    set_missing,
)


def generate_trips(rng: np.random.Generator) -> GeneratedTable:
    """Return 5,000 trips of a freight fleet."""
    sampler = Sampler(rng, n_rows := 5000)
    driver = sampler.draw_zipf(260, 0.7)
    truck = sampler.add_exceptions(rng.integers(150, size=260)[driver], 0.12)
    truck_type = sampler.draw_choice({"van": 5, "rigid": 3, "semi": 2, "tanker": 0.5}, 150)[truck]
    depot, town = sampler.draw_zipf(9, size=150)[truck], sampler.draw_zipf(1200, 0.95)
    town_points = rng.normal(0, 140, (1200, 2))
    district = np.argmin(np.linalg.norm(town_points[:, None] - town_points[:25], axis=2), axis=1)
    direct_km = np.linalg.norm(town_points[town] - rng.normal(0, 90, (9, 2))[depot], axis=1)
    distance = (3 + direct_km * (1.15 + 0.1 * sampler.draw_factor(0.6))).round()
    capacity = map_values(truck_type, {"van": 1.2, "rigid": 9, "semi": 24, "tanker": 20})
    cargo = capacity * rng.beta(3, 1.6, n_rows) * sampler.draw_mask(0.9)
    departed = sampler.draw_times("2024-01-02", 330, weekend_weight=0.2).floor("min")
    speed = (30 + 48 * distance / (distance + 70)) * sampler.draw_factor(0.1)
    minutes = 60 * distance / speed + 45 * (distance // 330) + 10 * sampler.draw_factor(0.9)
    fuel = distance / 100 * (8 + 4.5 * capacity**0.5 + 0.35 * cargo) * sampler.draw_factor(0.06)
    fuel_price = (1.65 + np.cumsum(rng.normal(0, 0.015, 53))[departed.day_of_year // 7]).round(3)
    fuel_cost = (fuel.round(1) * fuel_price).round(2)
    tolls = (0.02 * distance * capacity**0.6 * sampler.draw_factor(0.5)).round(1)
    tolls = tolls * sampler.draw_mask(distance / (distance + 200))
    wages = (rng.uniform(17, 29, 260)[driver] * minutes / 60).round(2)
    odometer = pd.Series(distance).groupby(truck).cumsum() + rng.integers(5000, 600_000, 150)[truck]
    frame = {
        "trip_id": sampler.draw_codes("T", n_rows),
        "departed": departed,
        "arrived": add_time(departed, minutes, "min"),
        "driver": sampler.draw_names(260)[driver],
        "truck": sampler.draw_codes("KX ", 150)[truck],
        "truck_type": truck_type,
        "depot": sampler.draw_names(9)[depot],
        "destination": sampler.draw_names(1200, ["", "by", "ford"])[town],
        "district": sampler.draw_names(25, ["shire"])[district[town]],
        "client": set_missing(
            sampler.draw_names(900, [" Ltd", " & Sons"])[sampler.draw_zipf(900, 1.1)], cargo == 0
        ),
        "cargo_tonnes": cargo.round(2),
        "odometer_start": (odometer - distance).astype(int),
        "odometer_end": odometer.astype(int),
        "distance_km": distance.astype(int),
        "fuel_litres": fuel.round(1),
        "fuel_price": fuel_price,
        "fuel_cost": fuel_cost,
        "tolls": tolls,
        "wages": wages,
        "total_cost": (fuel_cost + tolls + wages).round(2),
    }
    relations = [
        "departed arrived distance_km wages",
        "driver truck",
        "truck truck_type depot",
        "destination district",
        "depot destination distance_km",
        "truck_type cargo_tonnes",
        "client cargo_tonnes",
        "truck odometer_start odometer_end",
        "odometer_start odometer_end distance_km",
        "truck_type distance_km fuel_litres",
        "departed fuel_price",
        "fuel_litres fuel_price fuel_cost",
        "fuel_cost tolls wages total_cost",
    ]
    return GeneratedTable(pd.DataFrame(frame), relations)


def generate_claims(rng: np.random.Generator) -> GeneratedTable:
    """Return 1,500 motor insurance claims."""
    sampler = Sampler(rng, n_rows := 1500)
    policy = sampler.draw_zipf(4000, 0.4)
    model = sampler.draw_zipf(130, 0.9, size=4000)[policy]
    agent = sampler.draw_zipf(80, 0.8, size=4000)[policy]
    branch = sampler.add_exceptions(rng.integers(12, size=80)[agent], 0.01)
    model_year = 2023 - np.minimum(rng.poisson(rng.gamma(3, 2.3, 4000)), 28)[policy]
    value = rng.lognormal(10.3, 0.45, 130)[model] * 0.88 ** (2023 - model_year)
    value = (value * rng.lognormal(0, 0.08, 4000)[policy]).round(-2) + 300
    plan = sampler.draw_choice({"Basic": 3, "Standard": 5, "Premier": 2}, 4000)[policy]
    driver_age = (18 + rng.gamma(3, 8.5, 4000)).clip(max=92).astype(int)[policy]
    premium = (260 + 0.022 * value) * (1 + 1.4 * np.exp((18 - driver_age) / 7))
    premium *= map_values(plan, {"Basic": 0.8, "Standard": 1, "Premier": 1.35})
    deductible = map_values(plan, {"Basic": 1000, "Standard": 500, "Premier": 250})
    cause = sampler.draw_choice({"collision": 55, "glass": 20, "hail": 9, "theft": 6, "fire": 1})
    severity = map_values(
        cause, {"collision": 2400, "glass": 420, "hail": 1800, "theft": 9000, "fire": 12_000}
    )
    damage = np.minimum(severity * sampler.draw_factor(0.9), value).round(2)
    has_injury = (cause == "collision") & sampler.draw_mask(0.22)
    medical = (3000 * sampler.draw_factor(1.5) * has_injury).round(2)
    towing = sampler.draw_choice({95: 5, 150: 3, 240: 1}) * sampler.draw_mask(damage / 6000)
    claimed = (damage + medical + towing).round(2)
    occurred = sampler.draw_times("2023-02-01", 540).normalize()
    reported = add_time(occurred, 1.5 * sampler.draw_factor(1.3))
    status = sampler.draw_choice({"settled": 80, "open": 12, "denied": 7, "withdrawn": 1})
    closed = add_time(reported, (4 + claimed**0.5 / 3) * sampler.draw_factor(0.6))
    paid = np.maximum(claimed - deductible, 0).round(2) * (status == "settled")
    frame = {
        "claim_number": 7_100_000 + np.cumsum(rng.integers(1, 9, n_rows)),
        "policy": sampler.draw_codes("POL-", 4000)[policy],
        "policy_start": add_time(
            pd.DatetimeIndex(["2023-01-31"] * n_rows), -rng.exponential(1100, 4000)[policy]
        ),
        "plan": plan,
        "agent": sampler.draw_names(80)[agent],
        "branch": sampler.draw_names(12, [" City", ""])[branch],
        "driver_age": driver_age,
        "make": sampler.draw_names(18)[sampler.draw_zipf(18, 0.7, size=130)[model]],
        "model": sampler.draw_names(130, ["", " GT"])[model],
        "model_year": model_year,
        "vehicle_value": value,
        "premium": (premium * rng.lognormal(0, 0.05, 4000)[policy]).round(2),
        "deductible": deductible,
        "cause": cause,
        "police_report": set_missing(
            np.where(has_injury | (cause == "theft") | sampler.draw_mask(0.2), "yes", "no"),
            sampler.draw_mask(0.15),
        ),
        "occurred": occurred,
        "reported": reported,
        "closed": set_missing(closed, status == "open"),
        "status": status,
        "vehicle_damage": damage,
        "medical": medical,
        "towing": towing,
        "claimed": claimed,
        "paid": set_missing(paid, status == "open"),
    }
    relations = [
        "plan deductible",
        "agent branch",
        "make model",
        "model model_year vehicle_value",
        "vehicle_value driver_age plan premium",
        "policy_start occurred reported closed",
        "status closed paid",
        "cause police_report medical",
        "vehicle_damage medical towing claimed",
        "claimed deductible paid",
    ]
    return GeneratedTable(pd.DataFrame(frame), relations)


def generate_loans(rng: np.random.Generator) -> GeneratedTable:
    """Return 3,000 consumer loans."""
    sampler = Sampler(rng, n_rows := 3000)
    job, postcode = sampler.draw_zipf(2000, 1.05), sampler.draw_zipf(500, 0.8)
    income = (rng.lognormal(10.9, 0.4, 2000)[job] * sampler.draw_factor(0.3)).round(-2)
    credit_score = (850 - rng.gamma(6, 24, n_rows)).clip(480).astype(int)
    risk = np.clip((800 - credit_score + sampler.draw_noise(9)) // 9, 0, 29).astype(int)
    applied = sampler.draw_times("2021-01-04", 1000, weekend_weight=0.4).normalize()
    rate = (5.3 + 0.45 * risk + 0.012 * risk**2 + 1.25 * (applied.year.to_numpy() - 2021)).round(2)
    purpose = sampler.draw_choice(
        {"consolidation": 55, "home": 15, "car": 12, "medical": 6, "wedding": 2, "boat": 0.2}
    )
    amount = np.clip((0.2 * income * sampler.draw_factor(0.65) / 500).round() * 500, 1000, 50_000)
    term = np.where(sampler.draw_mask(amount / 45_000), 60, sampler.draw_choice({36: 9, 24: 1}))
    monthly_rate = rate / 1200
    installment = (amount * monthly_rate / (1 - (1 + monthly_rate) ** -term)).round(2)
    funded = add_time(applied, 1 + 3 * sampler.draw_factor(0.7))
    n_months = np.minimum((pd.Timestamp("2024-03-01") - funded).days.to_numpy() // 31, term)
    is_defaulted = sampler.draw_mask(0.01 + 0.006 * risk)
    n_payments = np.where(is_defaulted, n_months * rng.random(n_rows), n_months).astype(int)
    growth = (1 + monthly_rate) ** n_payments
    balance = np.maximum(amount * growth - installment * (growth - 1) / monthly_rate, 0).round(2)
    balance = balance * (n_payments < term)
    debt = (income / 12 * rng.beta(2.2, 9, n_rows) * sampler.draw_mask(0.95)).round()
    is_joint = sampler.draw_mask(0.13)
    frame = {
        "loan_id": 880_000 + np.arange(n_rows),
        "applied": applied,
        "funded": funded,
        "maturity": add_time(funded, term * 30.4375),
        "job_title": set_missing(sampler.draw_names(2000)[job], sampler.draw_mask(0.08)),
        "postcode": rng.choice(np.arange(10_000, 99_999), 500, replace=False)[postcode],
        "state": sampler.draw_names(28)[sampler.draw_zipf(28, 0.8, size=500)[postcode]],
        "housing": sampler.draw_choice({"mortgage": 48, "rent": 39, "own": 12, "other": 0.2}),
        "application": np.where(is_joint, "joint", "individual"),
        "income": income,
        "partner_income": set_missing(
            (0.7 * income * sampler.draw_factor(0.6)).round(-2), ~is_joint
        ),
        "monthly_debt": debt,
        "debt_to_income": (1200 * debt / income).round(1),
        "credit_score": credit_score,
        "late_payments": rng.poisson(0.02 * risk * sampler.draw_factor(1.0)),
        "grade": np.array(list("ABCDEF"))[risk // 5],
        "sub_grade": [f"{'ABCDEF'[level // 5]}{level % 5 + 1}" for level in risk],
        "purpose": purpose,
        "amount": amount,
        "fee": (amount * np.minimum(0.02 + 0.01 * (risk // 5), 0.05)).round(2),
        "term_months": term,
        "interest_rate": rate,
        "installment": installment,
        "payments_made": n_payments,
        "total_paid": (installment * n_payments).round(2),
        "balance": balance,
        "status": np.select([is_defaulted, n_payments == term], ["defaulted", "repaid"], "current"),
    }
    relations = [
        "applied funded maturity term_months",
        "postcode state",
        "application partner_income",
        "income monthly_debt debt_to_income",
        "credit_score grade sub_grade interest_rate",
        "amount grade fee",
        "amount term_months interest_rate installment",
        "funded payments_made status",
        "installment payments_made total_paid",
        "amount total_paid balance status",
    ]
    return GeneratedTable(pd.DataFrame(frame), relations)


def generate_web_requests(rng: np.random.Generator) -> GeneratedTable:
    """Return 7,000 requests to a web API."""
    sampler = Sampler(rng, n_rows := 7000)
    user, route = sampler.draw_zipf(5000, 0.95), sampler.draw_zipf(140, 1.1)
    country = sampler.add_exceptions(sampler.draw_zipf(60, 1.3, size=5000)[user], 0.02)
    region = rng.integers(5, size=60)[country]
    client = sampler.add_exceptions(sampler.draw_zipf(90, 1.2, size=5000)[user], 0.15)
    method = sampler.draw_choice({"GET": 70, "POST": 22, "PUT": 5, "DELETE": 3}, 140)[route]
    status = sampler.draw_choice({200: 900, 304: 40, 404: 25, 401: 15, 429: 8, 500: 5, 503: 1})
    status = np.where((status == 304) & (method != "GET"), 200, status)
    is_cached = (method == "GET") & sampler.draw_mask(rng.beta(0.7, 1, 140)[route])
    sent = rng.lognormal(8.3, 1.6, 140)[route] * sampler.draw_factor(
        rng.uniform(0, 0.6, 140)[route]
    )
    sent = np.select([status == 200, status == 304], [sent, 0], 180).round()
    has_body = np.isin(method, ["POST", "PUT"])
    n_queries = rng.poisson(rng.lognormal(1, 0.8, 140)[route]) * ~is_cached * (status == 200)
    database_ms = (2.5 * n_queries * sampler.draw_factor(0.7)).round(1)
    handler_ms = np.where(is_cached, 1, rng.lognormal(2.8, 0.9, 140)[route])
    handler_ms = (handler_ms * sampler.draw_factor(0.3) + sent / 4e4).round(1)
    queue_ms = (4 * sampler.draw_factor(1.4) * sampler.draw_mask(0.2)).round(1)
    frame = {
        "request_id": [f"{number:012x}" for number in rng.integers(2**48, size=n_rows)],
        "time": sampler.draw_times("2025-05-05", 21, weekend_weight=0.6),
        "user": sampler.draw_codes("u", 5000)[user],
        "signed_up": add_time(
            pd.DatetimeIndex(["2025-05-04"] * n_rows), -rng.exponential(400, 5000)[user]
        ),
        "tier": sampler.draw_choice({"free": 80, "team": 16, "enterprise": 4}, 5000)[user],
        "country": sampler.draw_names(60, ["ia", "land"])[country],
        "data_center": sampler.draw_names(5, ["-1"])[sampler.add_exceptions(region, 0.025)],
        "client": sampler.draw_names(90, ["/2.1", "/11.0", "/7.4"])[client],
        "platform": np.array(["Android", "iOS", "Windows", "macOS", "Linux"])[client % 5],
        "method": method,
        "route": np.char.lower(np.char.add("/v1/", sampler.draw_names(140, ["s"])))[route],
        "service": sampler.draw_names(12)[sampler.draw_zipf(12, 0.5, size=140)[route]],
        "status_code": status,
        "cache": set_missing(np.where(is_cached, "HIT", "MISS"), method != "GET"),
        "bytes_received": (900 * sampler.draw_factor(1.3) * has_body).round().astype(int),
        "bytes_sent": sent.astype(int),
        "queries": n_queries,
        "queue_ms": queue_ms,
        "database_ms": database_ms,
        "handler_ms": handler_ms,
        "total_ms": (queue_ms + database_ms + handler_ms + 0.3 * sampler.draw_factor(0.4)).round(1),
        "round_trip_ms": (rng.lognormal(3.6, 0.8, 60)[country] * sampler.draw_factor(0.2)).round(),
    }
    relations = [
        "user signed_up",
        "user tier",
        "user country",
        "time signed_up",
        "country data_center round_trip_ms",
        "client platform",
        "route method service",
        "method cache bytes_received",
        "route status_code bytes_sent",
        "cache queries database_ms",
        "route cache handler_ms",
        "queue_ms database_ms handler_ms total_ms",
    ]
    return GeneratedTable(pd.DataFrame(frame), relations)


GENERATORS = {
    "trips": generate_trips,
    "claims": generate_claims,
    "loans": generate_loans,
    "web_requests": generate_web_requests,
}
