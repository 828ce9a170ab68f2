"""What a config means as maths: an update rule, its numbers and a schedule. Needs only NumPy.

`plan`, `schedules`, `shapes`, `ranges`, `roles` and `checks` are the vocabulary that dialects are
written in. `lowering`, `lint`, `rescale`, `neighbours` and `from_keras` are the functions that the
rest of opt-hpo calls; each asks the config's dialect for what depends on the schema.
"""
