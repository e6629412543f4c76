"""Forecasts the carbon dioxide at Mauna Loa, and plots the forecast with its band.

The series is that of C. D. Keeling and T. P. Whorf (Scripps Institution of Oceanography), as
statsmodels ships it. The kernel follows Rasmussen and Williams (2006), section 5.4.3.
It needs `pip install statsmodels matplotlib scikit-learn`.
"""

import pandas as pd
from matplotlib.figure import Figure
from statsmodels.datasets import co2

from tabmill import GPRegressor
from tabmill.kernels import RBF, Periodic, RationalQuadratic

# Dates count in days, and variances in ppm squared.
YEAR = 365.25
LEVEL = 0.95

trend = 50**2 * RBF(50 * YEAR)
seasons = 2**2 * RBF(100 * YEAR) * Periodic(1.0, period=YEAR, fixed="period")
swings = 0.5**2 * RationalQuadratic(YEAR)
weather = 0.1**2 * RBF(0.1 * YEAR)

monthly = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
past = monthly[:"1995"]
unseen = monthly["1996":]
model = GPRegressor(trend + seasons + swings + weather)
model.fit(pd.DataFrame({"date": past.index}), past)

ahead = pd.DataFrame({"date": pd.date_range("1996", "2011", freq="MS")})
forecast = pd.DataFrame(model.predict_interval(ahead, LEVEL), ahead["date"], ["lower", "upper"])
forecast["mean"] = model.predict(ahead)

known = forecast.loc[unseen.index]
error = ((known["mean"] - unseen) ** 2).mean() ** 0.5
covered = unseen.between(known["lower"], known["upper"]).mean()
print(repr(model.kernel_))
print(f"On 1996 to 2001: RMSE {error:.2f} ppm, and {covered:.0%} of months within the band")

figure = Figure(figsize=(9, 5), layout="constrained")
axes = figure.subplots()
axes.plot(past, color="0.4", linewidth=0.8, label="learned from")
axes.plot(unseen, ".", color="black", markersize=3, label="not seen")
axes.plot(forecast["mean"], linewidth=1, label="forecast")
band = forecast.index, forecast["lower"], forecast["upper"]
axes.fill_between(*band, alpha=0.25, label=f"{LEVEL:.0%} band")
axes.set(title="Carbon dioxide at Mauna Loa", ylabel="ppm")
axes.legend()
figure.savefig("mauna_loa.png", dpi=120)
