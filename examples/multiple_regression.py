"""A wage equation with several predictors: tests, a turning point, and the fitted surface."""

from linmod import datasets, diagnostics, lm

model = lm("log(wage) ~ educ + exper + I(exper^2) + tenure", datasets.load("wages"))
print(model.summary(), end="\n\n")
print(model.test("exper = 0", "I(exper^2) = 0"), end="\n\n")
print(model.estimate("-exper / (2*I(exper^2))"), end="\n\n")
print(model.slopes("exper", at={"exper": [1, 10, 30]}), end="\n\n")
print(diagnostics.vif(model))
model.plot(["educ", "exper"]).savefig("surface.png")
