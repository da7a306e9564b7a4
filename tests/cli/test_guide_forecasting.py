"""Runs docs/guides/forecasting.md as it is printed, and holds what it says to pandas."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from test_docs import ROOT, examples

from command import sh

PACKING, TRAINING = (code for _, code in examples(ROOT / "docs/guides/forecasting.md"))


def write_sales():
    random, day, shops = np.random.default_rng(0), np.arange(200), []
    for shop, level in (("north", 200), ("south", 20)):
        sold = level * (1 + 0.3 * np.sin(day * 2 * np.pi / 7) + day / 400 + random.normal(0, 0.05, len(day)))
        columns = {"sold": sold.round(), "price": 2.5 + random.integers(0, 3, 20).repeat(10) / 4}
        shops.append(pd.DataFrame({"shop": shop, "date": pd.date_range("2024-01-01", periods=len(day)), **columns}))
    shops[1] = shops[1].drop(range(70, 75))
    pd.concat(shops).sort_values("date").to_csv("sales.csv", index=False)
    return [shop[["sold", "price"]].to_numpy() for shop in shops]


def test_each_shop_holds_out_its_last_28_days_and_is_scaled_by_the_others():
    shops = write_sales()
    sh(f"set -e\n{PACKING}")
    exec(TRAINING, names := {})
    assert len(names["train"]) == sum(days - 62 for days in (172, 70, 97)) and len(names["val"]) == 2 * 22
    for last, own in zip((names["val"][21], names["val"][43]), shops, strict=True):
        scaled = (own - own[:-28].mean(0)) / own[:-28].std(0)
        assert_allclose(np.concatenate([last["x"], last["y"]]), scaled[-63:], atol=1e-6)
        assert_allclose(names["val"].denormalize("y", last["y"], sequence=last["sequence"]), own[-7:], rtol=1e-6)
    assert names["forecast"].shape == names["batch"].y.shape
