"""An unbalanced two-way analysis of variance, with pairwise comparisons."""

from linmod import datasets, lm

model = lm("body_mass_g ~ species*sex", datasets.load("penguins"))
print(model.anova(3, eta_squared=True), end="\n\n")
print(model.means("species", by="sex"), end="\n\n")
print(model.pairwise("species", by="sex"))
model.plot().savefig("penguins.png")
