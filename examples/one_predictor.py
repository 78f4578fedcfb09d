"""Employment against GNP in Longley's data, with confidence and prediction bands."""

from linmod import datasets, lm

model = lm("employed ~ gnp", datasets.load("longley"))
print(model.equation(), model.confint(), model.anova("overall"), sep="\n\n", end="\n\n")
print(model.predict({"gnp": [400_000, 600_000]}, interval="prediction"))
model.plot(interval="both").savefig("longley.png")
