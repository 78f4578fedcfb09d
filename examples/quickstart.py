"""The summary, anova table and prediction intervals of a model with an interaction."""

from linmod import datasets, lm

model = lm("wage ~ educ + C(sex)*educ", datasets.load("wages"))
print(model.summary(), end="\n\n")
print(model.anova(), end="\n\n")
print(model.predict({"educ": [12, 16], "sex": "female"}, interval="prediction"))
