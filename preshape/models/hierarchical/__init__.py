"""The population-group-individual model, its likelihoods and its priors."""
