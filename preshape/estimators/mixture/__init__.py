"""`DPMixture`, `DPClassifier` and `bayes_factor`."""
