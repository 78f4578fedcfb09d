"""One line, parallel lines or separate lines: does the return to education differ by sex?"""

from linmod import anova, compare, datasets, lm

common = lm("wage ~ educ", datasets.load("wages"))
parallel = common.update(". ~ . + sex")
separate = common.update(". ~ educ*sex")
print(compare(common, parallel, separate), end="\n\n")
print(anova(common, parallel, separate), end="\n\n")
print(separate.slopes("educ", by="sex"))
separate.plot().savefig("wages.png")
