"""Run a study and analyse real data with the Python API. Each `# %%` starts a notebook cell."""

# %% Define the data and an estimator as Python functions. Arguments are passed by parameter name.
import numpy as np

import riskmc


def clinics(rng, k, spread):
    """Draw means that decrease with sigma, with standard deviation `spread` around that trend."""
    sigma = rng.uniform(0.3, 1, k)
    return {"theta": -2 * sigma + spread * rng.normal(size=k), "sigma": sigma}


def toward_median(x, sigma):
    """Shrink x toward its median, for a prior variance of 0.5."""
    shrinkage = sigma**2 / (sigma**2 + 0.5)
    return x - shrinkage * (x - np.median(x))


# %% Compare the estimator's risk with that of two built-in estimators, on the same replicates.
study = {
    "k": 100,
    "data": {"name": clinics, "spread": [0.1, 0.3, 0.6, 1.0]},
    "estimator": [toward_median, "eb_adm", "eb_trend"],
    "metric": ["mse", "coverage"],
    "replicates": 300,
}
table = riskmc.run(study)
report = riskmc.show(table, value="mse", scale=1000, se=True, caption="Mean squared error.")
report.save("tour.tex")
print(report)

# %% Plot the risk ratios.
riskmc.plot(table, "tour.pdf", value="risk_ratio", xlabel="Spread about the trend", size="84x70mm")

# %% With real data, θ is unknown. Rank the estimators by estimated risk, and compute intervals.
data = riskmc.draw(study, spread=0.1)
ranking = riskmc.compare(data["x"], data["sigma"], [toward_median, "eb_adm", "eb_trend"])
print(ranking.schema.metadata[b"conclusion"].decode())

fit = riskmc.fit(data["x"], data["sigma"])
print(fit.reason)
print(f"The first clinic: {fit.estimate[0]:.2f}, from {fit.low[0]:.2f} to {fit.high[0]:.2f}")
