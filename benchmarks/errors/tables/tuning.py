"""Generated tables on which settings may be chosen."""

import numpy as np
import pandas as pd

from benchmarks.errors.tables.sampling import (
    GeneratedTable,
    Sampler,
    add_time,
    map_values,
    set_missing,
)


def generate_orders(rng: np.random.Generator) -> GeneratedTable:
    """Return 6,000 order lines of a wholesaler."""
    sampler = Sampler(rng, n_rows := 6000)
    customer, product = sampler.draw_zipf(3000, 0.8), sampler.draw_zipf(900, 0.9)
    # Some orders are delivered to another address than the customer's own.
    city = sampler.add_exceptions(sampler.draw_zipf(350, size=3000)[customer], 0.04)
    state = sampler.draw_zipf(32, 0.7, size=350)[city]
    product_groups = sampler.draw_zipf(22, 0.6, size=900)
    group = product_groups[product]
    list_prices = rng.lognormal(3, 1, 22)[product_groups] * rng.lognormal(0, 0.6, 900)
    ordered = sampler.draw_times("2022-01-03", 900, weekend_weight=0.3).normalize()
    price = (list_prices[product] * np.where(ordered.year >= 2023, 1.06, 1)).round(2)
    segment = sampler.draw_choice({"Retail": 6, "Trade": 3, "Government": 1}, 3000)[customer]
    quantity = np.ceil(sampler.draw_factor(0.9) * np.where(segment == "Retail", 1.5, 5))
    discount = sampler.draw_choice({0: 14, 0.05: 2, 0.1: 2, 0.2: 1, 0.5: 0.15})
    net = (price * quantity * (1 - discount)).round(2)
    tax_rate = rng.choice([0, 0.05, 0.0625, 0.07, 0.0825], 32)[state] * (segment != "Government")
    tax = (net * tax_rate).round(2)
    mode = sampler.draw_choice({"Ground": 60, "Two-day": 22, "Overnight": 8, "Pickup": 10})
    weight = rng.lognormal(-0.3, 1, 900)[product] * quantity * sampler.draw_factor(0.04) + 0.1
    tariff = map_values(mode, {"Ground": 1, "Two-day": 1.9, "Overnight": 3.8, "Pickup": 0})
    is_charged = (net < 250) | (mode != "Ground")
    shipping = (tariff * (4 + 1.4 * weight**0.75) * sampler.draw_factor(0.1) * is_charged).round(2)
    lead_days = map_values(mode, {"Ground": 4, "Two-day": 2, "Overnight": 0.6, "Pickup": 1})
    frame = {
        "line_id": 100_001 + np.arange(n_rows),
        "order_date": ordered,
        "ship_date": set_missing(
            add_time(ordered, lead_days * sampler.draw_factor(0.4)), sampler.draw_mask(0.02)
        ),
        "ship_mode": mode,
        "customer": sampler.draw_codes("C-", 3000)[customer],
        "segment": segment,
        "city": sampler.draw_names(350, ["", "ton", " Falls"])[city],
        "state": sampler.draw_names(32)[state],
        "region": np.array(["North", "South", "East", "West"])[state % 4],
        "sku": sampler.draw_codes("SKU", 900)[product],
        "product_group": sampler.draw_names(22, ["s"])[group],
        "department": np.array(["Office", "Tools", "Kitchen", "Garden", "Lighting"])[group % 5],
        "unit_price": price,
        "quantity": quantity.astype(int),
        "discount": discount,
        "net": net,
        "tax": tax,
        "shipping": shipping,
        "total": (net + tax + shipping).round(2),
        "weight_kg": weight.round(2),
        "coupon": set_missing(
            sampler.draw_codes("SAVE", 40)[sampler.draw_zipf(40)],
            (discount == 0) | sampler.draw_mask(0.4),
        ),
    }
    relations = [
        "order_date ship_date ship_mode",
        "customer segment",
        "customer city",
        "city state region",
        "sku product_group department",
        "sku unit_price",
        "unit_price quantity discount net",
        "net tax shipping total",
        "net tax state segment",
        "sku quantity weight_kg",
        "weight_kg ship_mode shipping",
        "discount coupon",
    ]
    return GeneratedTable(pd.DataFrame(frame), relations)


def generate_payroll(rng: np.random.Generator) -> GeneratedTable:
    """Return 4,000 pay slips of up to 700 employees."""
    sampler = Sampler(rng, n_rows := 4000)
    employee = sampler.draw_zipf(700, 0.45)
    title = sampler.draw_zipf(70, size=700)[employee]
    department = sampler.add_exceptions(rng.integers(11, size=70)[title], 0.015)
    grade = rng.integers(1, 9, 70)[title]
    period_end = pd.date_range("2023-01-13", periods=40, freq="14D")[
        np.sort(rng.integers(40, size=n_rows))
    ]
    tenure_days = rng.exponential(2200, 700)[employee]
    hired = add_time(pd.DatetimeIndex(["2022-12-30"] * n_rows), -tenure_days)
    base_rate = 13 * 1.2**grade * rng.lognormal(0, 0.07, 700)[employee] * (1 + tenure_days / 4e4)
    rate = (base_rate * np.where(period_end.year > 2023, 1.035, 1)).round(2)
    contract = sampler.draw_choice({"full-time": 75, "part-time": 20, "seasonal": 5}, 700)[employee]
    hours = np.where(contract == "full-time", 80, rng.integers(40, 130, n_rows) / 2)
    hours = hours - 8 * sampler.draw_mask(0.05) * rng.integers(1, 3, n_rows)
    overtime = np.round(8 * sampler.draw_factor(0.8)) / 2 * sampler.draw_mask(0.35 * (grade < 6))
    base_pay, overtime_pay = (rate * hours).round(2), (1.5 * rate * overtime).round(2)
    bonus = (60 * grade * sampler.draw_factor(1.1)).round(-1) * sampler.draw_mask(0.07)
    gross = (base_pay + overtime_pay + bonus).round(2)
    taxable = np.maximum(gross - rng.choice([200, 450, 700], 700)[employee], 0)
    tax = (0.12 * taxable + 0.14 * np.maximum(taxable - 1900, 0)).round(2)
    pension = (base_pay * rng.choice([0, 0.03, 0.05, 0.08], 700)[employee]).round(2)
    frame = {
        "slip_id": sampler.draw_codes("PS", n_rows),
        "employee": sampler.draw_codes("E", 700)[employee],
        "job_title": sampler.draw_names(70, [" Clerk", " Analyst", " Technician"])[title],
        "department": sampler.draw_names(11)[department],
        "site": sampler.draw_names(14)[sampler.draw_zipf(14, 1.4, size=700)[employee]],
        "grade": grade,
        "contract": contract,
        "union": set_missing(sampler.draw_names(4)[title % 4], grade > 4),
        "hire_date": hired,
        "period_end": period_end,
        "pay_date": add_time(period_end, sampler.draw_choice({7: 90, 6: 8, 10: 2})),
        "hourly_rate": rate,
        "hours": hours,
        "overtime_hours": overtime,
        "base_pay": base_pay,
        "overtime_pay": overtime_pay,
        "bonus": bonus,
        "gross": gross,
        "tax": tax,
        "pension": pension,
        "net": (gross - tax - pension).round(2),
    }
    relations = [
        "employee job_title department grade union",
        "employee site",
        "employee hire_date",
        "employee grade hourly_rate",
        "employee contract",
        "contract hours",
        "hire_date period_end pay_date",
        "hourly_rate hours base_pay",
        "hourly_rate overtime_hours overtime_pay",
        "base_pay overtime_pay bonus gross",
        "gross tax pension net",
        "employee base_pay pension",
    ]
    return GeneratedTable(pd.DataFrame(frame), relations)


def generate_machine_logs(rng: np.random.Generator) -> GeneratedTable:
    """Return 8,000 readings of 60 pumps, each with its own baselines."""
    sampler = Sampler(rng, n_rows := 8000)
    machine = sampler.draw_zipf(60, 0.6)
    model, plant = sampler.draw_zipf(7, size=60)[machine], rng.integers(4, size=60)[machine]
    times = sampler.draw_times("2024-03-01", 200)
    day, hour = (times - times[0]).days.to_numpy(), times.hour.to_numpy()
    state = sampler.draw_choice({"running": 85, "idle": 11, "cleaning": 4})
    load = rng.beta(5, 2.5, n_rows) * map_values(state, {"running": 1, "idle": 0, "cleaning": 0.3})
    speed = rng.choice([1450, 1750, 2900], 7)[model] * load**0.5 * sampler.draw_factor(0.015)
    ambient = 14 + 2 * plant + 9 * np.sin(day / 70) - 4 * np.cos((hour - 3) / 3.82)
    ambient += sampler.draw_noise(1.2)
    temperature = rng.normal(32, 11, 60)[machine] + 0.6 * ambient + 22 * load**2
    voltage = rng.choice([230, 400], 7)[model] + sampler.draw_noise(2.0)
    current = (0.4 + rng.lognormal(2.5, 0.6, 7)[model] * load**1.5) * sampler.draw_factor(0.04)
    service_offset = rng.integers(90, size=60)[machine]
    service_age = (day + service_offset) % 90
    vibration = rng.lognormal(0, 0.5, 60)[machine] * (0.1 + load) * (1 + service_age / 150)
    hour_meter = rng.uniform(500, 4e4, 60)[machine] + day * rng.uniform(8, 22, 60)[machine]
    frame = {
        "timestamp": times,
        "machine": sampler.draw_codes("P", 60)[machine],
        "model": sampler.draw_names(7, [" 200", " XL"])[model],
        "plant": sampler.draw_names(4)[plant],
        "operator": sampler.draw_names(160)[
            sampler.add_exceptions(40 * plant + sampler.draw_zipf(40, 1.5), 0.03)
        ],
        "shift": np.array(["night", "early", "late"])[(hour + 2) % 24 // 8],
        "state": state,
        "load_pct": (100 * load).round(1),
        "speed_rpm": speed.round().astype(int),
        "ambient_c": ambient.round(1),
        "bearing_c": (temperature + sampler.draw_noise(0.5 + load)).round(1),
        "voltage": voltage.round(1),
        "current": current.round(2),
        "power_kw": (voltage * current * 0.00147 * sampler.draw_factor(0.01)).round(3),
        "vibration": set_missing((vibration * sampler.draw_factor(0.2)).round(3), model == 4),
        "hour_meter": hour_meter.round().astype(int),
        "last_service": add_time(times.normalize(), -service_age),
        "warning": set_missing(
            sampler.draw_codes("W", 50)[sampler.draw_zipf(50, 1.3)], sampler.draw_mask(0.94)
        ),
    }
    relations = [
        "machine model plant",
        "plant operator",
        "timestamp shift",
        "timestamp last_service",
        "timestamp plant ambient_c",
        "state load_pct speed_rpm current",
        "machine ambient_c load_pct bearing_c",
        "model voltage",
        "model speed_rpm",
        "voltage current power_kw",
        "machine load_pct vibration",
        "machine hour_meter",
    ]
    return GeneratedTable(pd.DataFrame(frame), relations)


def generate_clinic_visits(rng: np.random.Generator) -> GeneratedTable:
    """Return 2,000 visits to a group of clinics."""
    sampler = Sampler(rng, n_rows := 2000)
    patient, doctor = sampler.draw_zipf(2500, 0.6), sampler.draw_zipf(45, 0.7)
    specialty = sampler.draw_zipf(8, 0.8, size=45)[doctor]
    diagnosis = sampler.add_exceptions(50 * specialty + sampler.draw_zipf(50, 1.3), 0.08)
    visited = sampler.draw_times("2023-06-01", 500, weekend_weight=0.08).floor("5min")
    age_days = (365 * (1 + 92 * rng.beta(1.7, 1.7, 2500)))[patient]
    born = add_time(pd.DatetimeIndex(["2023-01-01"] * n_rows), -age_days)
    age = ((visited - born).days.to_numpy() / 365.25).astype(int)
    sex = sampler.draw_choice({"female": 54, "male": 46}, 2500)[patient]
    adult_height = np.where(sex == "male", 177, 164) * rng.normal(1, 0.04, 2500)[patient]
    height = adult_height * np.minimum(0.42 + 0.036 * age, 1) + sampler.draw_noise(0.6)
    usual_bmi = np.minimum(15 + 0.5 * age, 26.5) * rng.lognormal(0, 0.16, 2500)[patient]
    weight = usual_bmi * (height / 100) ** 2 * sampler.draw_factor(0.015)
    systolic = 100 + 0.45 * age + 0.4 * usual_bmi + sampler.draw_noise(6 + 0.1 * age)
    is_unweighed, is_unmeasured = sampler.draw_mask(0.12), sampler.draw_mask(0.06) | (age < 6)
    procedure = sampler.draw_zipf(40, 1.2)
    fee = (rng.lognormal(4.8, 0.8, 40)[procedure] * (1 + 0.08 * specialty)).round()
    insurer = sampler.draw_zipf(9, size=2500)[patient]
    covered = (fee * np.append(rng.choice([0.7, 0.8, 0.9], 8), 0)[insurer]).round(2)
    wait_days = 9 * sampler.draw_factor(1.0) * sampler.draw_mask(0.8)
    frame = {
        "visit_id": 50_000 + np.cumsum(rng.integers(1, 4, n_rows)),
        "patient": sampler.draw_codes("MRN", 2500)[patient],
        "birth_date": born,
        "age": age,
        "sex": sex,
        "booked": add_time(visited.normalize(), -wait_days),
        "check_in": visited,
        "check_out": add_time(visited, 5 + (18 + procedure) * sampler.draw_factor(0.4), "min"),
        "doctor": sampler.draw_names(45)[doctor],
        "specialty": sampler.draw_names(8, ["logy"])[specialty],
        "clinic": sampler.draw_names(6, [" Center"])[sampler.add_exceptions(doctor % 6, 0.1)],
        "diagnosis": sampler.draw_codes("D", 400)[diagnosis],
        "procedure": sampler.draw_codes("PR", 40)[procedure],
        "height_cm": set_missing(height.round(), is_unweighed),
        "weight_kg": set_missing(weight.round(1), is_unweighed),
        "bmi": set_missing((weight / (height / 100) ** 2).round(1), is_unweighed),
        "systolic": set_missing(systolic.round(), is_unmeasured),
        "diastolic": set_missing(
            (12 + systolic / 2 + sampler.draw_noise(5)).round(), is_unmeasured
        ),
        "insurer": set_missing(sampler.draw_names(9, [" Health"])[insurer], insurer == 8),
        "fee": fee,
        "covered": covered,
        "patient_due": (fee - covered).round(2),
    }
    relations = [
        "patient birth_date age",
        "patient sex",
        "patient insurer",
        "birth_date booked check_in check_out",
        "doctor specialty clinic",
        "specialty diagnosis",
        "age height_cm",
        "height_cm weight_kg bmi",
        "systolic diastolic",
        "procedure specialty fee",
        "insurer fee covered patient_due",
    ]
    return GeneratedTable(pd.DataFrame(frame), relations)


GENERATORS = {
    "orders": generate_orders,
    "payroll": generate_payroll,
    "machine_logs": generate_machine_logs,
    "clinic_visits": generate_clinic_visits,
}
